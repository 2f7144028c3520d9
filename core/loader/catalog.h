// Finds plugins by their stamps and loads only those that are asked for.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/plugin.h>

#include "loader/plugin_stamp.h"

namespace trainer {

/// A component as a stamp announces it.
struct ComponentListing {
  Kind kind = Kind::backend;
  std::string name;
  std::filesystem::path file;
  /// Why this program cannot load the file; empty if it can.
  std::string incompatibility;
  std::string version;
};

/// A component of a loaded plugin.
struct ComponentFactory {
  Kind kind = Kind::backend;
  std::string name;
  std::string summary;
  std::filesystem::path file;
  Registry::Declare declare = nullptr;
  Registry::Create create = nullptr;
};

class Catalog;

/// The components that a configuration gets where it names none. The program chooses them, so that
/// the core knows no plugin.
struct DefaultComponents {
  /// A section that has this array of tables, and no `name`, gets this component.
  struct Implied {
    Kind kind = Kind::backend;
    std::string tables;
    std::string name;
  };

  std::map<Kind, std::string> names;
  std::vector<Implied> implied;
  /// Gives the meaning of `backend.name = "auto"` on this machine.
  std::function<std::string(Catalog&)> choose_backend;
  /// A backend that loads on any machine, for a configuration that will not compute.
  std::string portable_backend;
  /// By "KIND:NAME": what to say if no plugin provides a component that some builds have.
  std::map<std::string, std::string> if_missing;
  /// The remedy for an unknown key that is another program's name for something; else empty.
  std::string (*advice_for_key)(std::string_view key) = nullptr;
};

class Catalog {
 public:
  /// Searches `named` (files or folders from the command line), then TRAINER_PLUGIN_PATH, then
  /// `installed`. Reads stamps and loads nothing.
  Catalog(const std::vector<std::filesystem::path>& named, const std::filesystem::path& installed,
          DefaultComponents defaults = {});
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  const DefaultComponents& defaults() const { return defaults_; }

  /// By kind, then name.
  const std::vector<ComponentListing>& listings() const { return listings_; }

  /// Loads the component's plugin if it is not loaded yet. The name's case is ignored. Throws a
  /// Refusal with the nearest name and the places searched, or with why the file cannot load.
  const ComponentFactory& load(Kind kind, std::string_view name);

 private:
  struct Plugin {
    PluginStamp stamp;
    /// Present once it is loaded.
    std::optional<std::vector<ComponentFactory>> factories;
  };

  const Plugin& add_file(const std::filesystem::path& found);
  void add_folder(const std::filesystem::path& folder);
  void add_named(const std::filesystem::path& named);
  [[noreturn]] void refuse_missing(Kind kind, const std::string& name) const;
  /// The one loadable file that provides the component.
  const std::filesystem::path& provider(Kind kind, const std::string& name) const;

  /// By canonical path, so that a file reached in two ways counts once.
  std::map<std::filesystem::path, Plugin> plugins_;
  DefaultComponents defaults_;
  std::vector<ComponentListing> listings_;
  std::vector<std::string> places_;
  /// Files in those places that are no plugins, each with the reason.
  std::vector<std::string> passed_over_;
};

}  // namespace trainer
