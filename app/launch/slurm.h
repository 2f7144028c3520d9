// What Slurm's variables say of this process.
#pragma once

#include <optional>

#include "net/sockets.h"

namespace trainer {

struct SlurmTask {
  /// Whether srun started it. A batch script and an interactive shell have most variables too.
  bool is_step = false;
  int rank = 0;
  int tasks = 1;
  int local_rank = 0;
  int node_rank = 0;
  int nodes = 1;

  /// Returns the number of tasks on this node.
  int local_tasks() const;
  /// The first node, and a port that follows from the job and the step.
  Address rendezvous() const;
};

/// Returns nothing outside an allocation.
std::optional<SlurmTask> slurm_task();

}  // namespace trainer
