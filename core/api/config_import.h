// An optional ability of a checkpointer: to read the configurations of its ecosystem's trainer.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/value.h>

namespace trainer {

struct ImportRequest {
  std::filesystem::path file;
  /// Each is "key=value", in the other program's terms.
  std::vector<std::string> overrides;
  /// The number of devices that the run had, if the user has given it.
  std::optional<int64_t> devices;
};

struct ImportedOption {
  /// Our key. Entries of an array of tables go by index: "optimizer.group.0.lr_scale".
  std::string key;
  /// Paths are absolute.
  Value value;
  /// The other program's keys that it comes from; may be empty.
  std::string source;
};

/// Keys of the other program that have no effect here.
struct IdleKeys {
  std::string reason;
  std::vector<std::string> keys;
};

struct ImportedConfig {
  /// The other program's name.
  std::string system;
  std::vector<ImportedOption> options;
  /// Sentences on what behaves differently here, or is left for the user to do.
  std::vector<std::string> notes;
  std::vector<IdleKeys> idle;
};

class ConfigImporter {
 public:
  static constexpr std::string_view id = "config-importer/1";

  /// Nothing if the file is another program's. Throws a Refusal that names each key which would
  /// change the result and has no counterpart.
  virtual std::optional<ImportedConfig> import_config(const ImportRequest& request) const = 0;

 protected:
  ~ConfigImporter() = default;
};

}  // namespace trainer
