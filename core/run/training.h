// A training run from its configuration to its last event.
#pragma once

#include <filesystem>
#include <optional>

#include "assembly/assembly.h"
#include "loop/loop.h"
#include "observe/logging.h"
#include "world/worker.h"

namespace trainer {

/// What a worker keeps from one generation of an elastic run to the next. Any other run has one.
struct ElasticState {
  /// See RunIdentity. Empty to leave that as it is.
  std::filesystem::path config_file;
  elastic::Formation formation;
  Stopwatch since_formed;
  MemoryTier snapshots;
  RecentLines recent_lines;
  std::optional<StopRequest> stop;
  /// For `trainer check`, which sets the run up and leaves nothing.
  bool only_checks = false;
};

/// Sets the run up, resuming it if it has a checkpoint, and trains. What it throws comes from the
/// set-up, and a Refusal leaves the disk as it was. A later failure goes to `worker`.
Ending train(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
             Worker& worker, Logging& logging, ElasticState& elastic_state);

}  // namespace trainer
