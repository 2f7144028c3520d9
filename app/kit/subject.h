// A component under test, and the small job that it is tried in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "config/configuration.h"

namespace trainer::kit {

/// Keys, and values as they would be typed.
using Overrides = std::vector<std::pair<std::string, std::string>>;

struct Subject {
  static constexpr int64_t steps = 6;
  static constexpr int64_t halfway = steps / 2;

  ComponentListing listing;
  Catalog* catalog = nullptr;
  /// The plugins and the overrides are as the user gave them.
  std::vector<std::filesystem::path> plugins;
  Settings overrides;
  std::filesystem::path demo_folder;
  /// A folder of the subject's own, which its checks share.
  std::filesystem::path scratch;

  /// Returns the job's settings, then the user's overrides, and then `more`.
  Settings settings(const Overrides& more = {}) const;
  /// Returns those settings as arguments of the program.
  std::vector<std::string> arguments(const Overrides& more = {}) const;
  /// Returns only the `--plugin` arguments.
  std::vector<std::string> plugin_arguments() const;
  const ComponentFactory& factory() const { return catalog->load(listing.kind, listing.name); }
  ChosenComponent chosen_in(Configuration& configuration) const;
  /// The folder for a run that is to be an objective's teacher; empty if none is needed.
  std::filesystem::path teacher() const;
  /// Throws Skip if it only exports models, so that no run can save in it.
  void skip_if_exporter() const;
};

/// The subject, newly created.
template <class T>
class Instance {
 public:
  explicit Instance(const Subject& subject)
      : configuration_(subject.settings(), *subject.catalog),
        component_(subject.chosen_in(configuration_).template create<T>()) {}

  T& operator*() const { return *component_; }
  T* operator->() const { return component_.get(); }

 private:
  Configuration configuration_;
  std::unique_ptr<T> component_;
};

/// Fails the check unless it `holds`.
void require(bool holds, const std::string& otherwise);

}  // namespace trainer::kit
