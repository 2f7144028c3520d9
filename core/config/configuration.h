// Settings checked against the options that the core and the chosen components declare.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/options.h>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// The component that a section names, with its options.
struct ChosenComponent {
  const ComponentFactory* factory = nullptr;
  Options* options = nullptr;

  /// `T` is the interface of the section's kind. Returns null for the checkpointer "none".
  template <class T>
  std::unique_ptr<T> create() const {
    return std::unique_ptr<T>(
        factory != nullptr ? static_cast<T*>(factory->create(*options).release()) : nullptr);
  }
};

/// An option whose value is not the one that a checkpoint recorded.
struct OptionChange {
  std::string key;
  /// Either is empty where the option had, or has, no value.
  Value before;
  Value after;
  OnResume rule = OnResume::applies;
  bool affects_rounding = false;
};

/// An option's declaration, and the table that holds its value.
struct PlacedOption {
  Options* options = nullptr;
  const Option* option = nullptr;
  /// Left unset, it has the value of the enclosing section, and not its own default.
  bool inherits = false;
};

class Configuration {
 public:
  /// Loads the plugins that the settings choose. Throws a Refusal for an unknown key or a bad
  /// value.
  Configuration(const Settings& settings, Catalog& catalog);
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;
  ~Configuration();

  /// The core's own options in a section; see core_options.h. A key that the section's component
  /// declares too goes to the component, and the core keeps its default.
  Options& core(std::string_view section);

  /// Not for transforms. The factory is null for the checkpointer "none".
  ChosenComponent component(Kind kind);
  std::vector<ChosenComponent> transforms();

  /// Every declared option, by its full key: "run.steps", "transform.0.name".
  std::map<std::string, PlacedOption> options();
  /// What the chosen components advise against each problem; see `Option::solves`.
  std::map<RunProblem, std::string> advice();

  /// Every option that has a value, as a file that gives the same configuration from any folder.
  /// A comment marks those that were derived.
  std::string to_toml() const;
  /// The keys of the sections' components that are marked `per_host`.
  std::vector<std::string> per_host_keys() const;

  /// `recorded` is an earlier `to_toml`, parsed. Call it once every option is resolved.
  std::vector<OptionChange> changes_since(const Settings& recorded) const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
