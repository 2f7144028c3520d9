// The state tree as the core fills and reads it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/state.h>

#include "config/settings.h"
#include "loop/loss_scaling.h"

namespace trainer {

struct Progress {
  /// The updates attempted.
  int64_t step = 0;
  /// The updates applied: the scheduler's position.
  int64_t updates = 0;
  int64_t next_row = 0;
  /// Of steps with a non-finite gradient.
  int64_t skips = 0;
  int64_t consecutive_skips = 0;
  ScalerState scaler;
  /// This step is to be evaluated, and has not been.
  bool evaluation_pending = false;
};

/// The core's own scalars.
struct RunRecord {
  std::string id;
  /// Resolved, as TOML.
  std::string config;
  std::string data_fingerprint;
  /// Empty if nothing is held out.
  std::string evaluation_fingerprint;
  Progress progress;
};

/// Components that are Stateful, each with the root of its scalars.
using StatefulComponents = std::vector<std::pair<StatePath, Stateful*>>;

StateScalars collect_scalars(const RunRecord& record, const StatefulComponents& components);

/// A checkpoint that a run of this program wrote, opened.
class SavedRun {
 public:
  /// Throws a Refusal if another program wrote it, or a newer version of this one.
  SavedRun(std::unique_ptr<CheckpointReader> reader, std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const RunRecord& record() const { return record_; }
  const Settings& settings() const { return settings_; }

  /// Throws Damage if bytes fail a check, and a Refusal if an array is missing or differs in form.
  void restore(const std::vector<StateArray>& arrays, const StatefulComponents& components) const;

 private:
  void restore_array(const StateArray& array) const;

  std::unique_ptr<CheckpointReader> reader_;
  std::filesystem::path path_;
  RunRecord record_;
  Settings settings_;
};

}  // namespace trainer
