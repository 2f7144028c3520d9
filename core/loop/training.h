// A training run from its configuration to its last event.
#pragma once

#include <filesystem>

#include "launch/worker.h"
#include "loop/assembly.h"
#include "observe/logging.h"

namespace trainer {

enum class Ending { finished, preempted, failed };

/// Sets the run up, resuming it if it has a checkpoint, and trains. What it throws comes from the
/// set-up, and a Refusal leaves the disk as it was. A later failure goes to `worker`.
Ending train(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
             Worker& worker, Logging& logging);

}  // namespace trainer
