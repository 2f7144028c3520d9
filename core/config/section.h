// One table of the configuration: the core's options in it, and those of the component it names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/options.h>

#include "config/configuration.h"
#include "config/core_options.h"

namespace trainer {

/// Values by their key within a section.
using SectionValues = std::map<std::string, Value>;

class Section {
 public:
  explicit Section(const CoreSection& declaration);

  const std::string& name() const { return core_.section(); }
  std::optional<Kind> kind() const { return kind_; }
  Options& core() { return core_; }
  ChosenComponent component() { return {factory_, &component_}; }

  /// Loads the component that `setting` names, or with none the default, and declares its options.
  void choose(const Setting* setting, Catalog& catalog);
  /// The name of the chosen component.
  const std::string& choice() const { return core_.string("name"); }

  /// The options that declare `key`, the component's before the core's; null if neither does.
  Options* owner(std::string_view key);
  /// In the order in which they are printed.
  std::vector<std::string> keys() const;

  /// The lines below the table's header.
  std::string to_toml() const;
  void add_changes(SectionValues recorded, std::vector<OptionChange>& changes) const;

 private:
  const Options& options_of(std::string_view key) const;

  std::optional<Kind> kind_;
  Options core_;
  Options component_;
  const ComponentFactory* factory_ = nullptr;
};

}  // namespace trainer
