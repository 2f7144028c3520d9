// Takes a training run from its configuration to its last event.
#pragma once

#include <filesystem>
#include <optional>

#include "assembly/assembly.h"
#include "loop/loop.h"
#include "observe/logging.h"
#include "world/worker.h"

namespace trainer {

/// What a worker keeps from one generation to the next. A run that is not elastic has only one.
struct ElasticState {
  /// Replaces RunIdentity::config_file, unless it is empty.
  std::filesystem::path config_file;
  elastic::Formation formation;
  Stopwatch since_formed;
  MemoryTier snapshots;
  RecentLines recent_lines;
  std::optional<StopRequest> stop;
  /// `trainer check` sets this, to set the run up and leave nothing behind.
  bool only_checks = false;
};

/// What the program gives a run, beside its configuration.
struct Surroundings {
  Catalog* catalog = nullptr;
  std::filesystem::path demo_folder;
  SettingsToRun settings_to_run;
};

/// Sets the run up, resuming it if it has a checkpoint, and trains. What it throws comes from the
/// set-up, and a Refusal leaves the disk as it was. A later failure goes to `worker`.
Ending train(Assembly& assembly, const Surroundings& surroundings, Worker& worker, Logging& logging,
             ElasticState& elastic_state);

}  // namespace trainer
