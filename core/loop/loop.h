// The entry to the training loop.
#pragma once

#include "loop/job.h"

namespace trainer {

/// Trains until the run ends, is asked to stop, or has to take in waiting workers. On return every
/// save is durable. If it throws because a worker is lost, the state is either marked as torn or
/// is the one that the job's record describes.
Ending run_loop(const Job& job);

}  // namespace trainer
