// What a plugin says of itself in a section of its file, which is read before any of its code runs.
#pragma once

#include <compare>
#include <filesystem>
#include <string>
#include <vector>

#include <trainer/api/component.h>

namespace trainer {

struct ComponentName {
  Kind kind = Kind::backend;
  /// In lower case.
  std::string name;

  /// "KIND:NAME"
  std::string describe() const;
  auto operator<=>(const ComponentName&) const = default;
};

struct PluginStamp {
  /// Sorted.
  std::vector<ComponentName> components;
  /// Why this program cannot load the plugin; empty if it can.
  std::string incompatibility;
  /// The version that its author gave it; may be empty.
  std::string version;
};

/// What plugins are checked against.
struct HostVersions {
  std::string program;
  /// The hash of the installed headers.
  std::string headers;
  std::string libtorch;
};
HostVersions host_versions();

/// Throws a Refusal, which does not name the file, if it has no readable stamp.
PluginStamp read_stamp(const std::filesystem::path& file);

}  // namespace trainer
