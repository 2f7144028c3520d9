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
  /// That the run had, if the user has said.
  std::optional<int64_t> devices;
};

struct ImportedOption {
  /// Ours. Entries of an array of tables go by index: "scheduler.phase.0.steps".
  std::string key;
  /// Paths are absolute.
  Value value;
  /// Their keys that it comes from; may be empty.
  std::string source;
};

struct IdleKeys {
  std::string reason;
  std::vector<std::string> keys;
};

struct ImportedConfig {
  /// "MaxText"
  std::string system;
  std::vector<ImportedOption> options;
  /// Sentences on what will go otherwise here, or is left for the user to do.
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
