#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/sdk/io/folder_lock.h>

#include "launch/world.h"

namespace trainer {

/// What stays the same over a run's restarts; stored as `run.json`.
struct RunIdentity {
  /// Random. Empty while the folder holds no run.
  std::string id;
  /// Unix seconds.
  double began = 0;
};

/// Rank 0's, on every worker. An empty `id` takes a random one.
RunIdentity begin_run(const std::string& id, World& world);

/// The folder of a run, locked by rank 0, which alone reads and writes it. Unless `record` is
/// called it is left as it was found.
class RunFolder {
 public:
  /// Every worker constructs one together.
  RunFolder(std::filesystem::path path, World& world);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path metrics_file() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path log_file() const { return path_ / "train.log"; }
  static std::filesystem::path identity_file(const std::filesystem::path& run_dir) {
    return run_dir / "run.json";
  }
  static std::filesystem::path config_file(const std::filesystem::path& run_dir) {
    return run_dir / "config.toml";
  }

  const RunIdentity& identity() const { return identity_; }
  void record(const RunIdentity& identity, std::string_view config);

 private:
  std::filesystem::path path_;
  std::optional<sdk::FolderLock> lock_;
  RunIdentity identity_;
};

}  // namespace trainer
