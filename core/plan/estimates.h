// Estimates the memory and the arithmetic that a declared model will need.
#pragma once

#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/tensor/objective.h>

#include "config/configuration.h"
#include "network/network.h"
#include "plan/local_batch.h"
#include "plan/memory_plan.h"
#include "plan/purpose.h"

namespace trainer {

/// A worker whose network is declared, and not yet allocated.
struct DeclaredWorker {
  Configuration* configuration = nullptr;
  Purpose purpose = Purpose::training;
  Network* network = nullptr;
  const Mesh* mesh = nullptr;
  Backend* backend = nullptr;
  /// This is null if the run saves nothing.
  const Checkpointer* checkpointer = nullptr;
  at::ScalarType dtype = at::kFloat;
  int local_workers = 1;
  MatmulPrecision matmul;
  ObjectiveNeeds objective;
  /// Those of a teacher or a reference model that stays in memory.
  size_t other_models_bytes = 0;
};

/// Plans this worker's memory against what is free now. The micro-batch size is not set yet.
MemoryPlan plan_memory(const DeclaredWorker& worker);

/// For all the sequences that the objective keeps together. It depends on which blocks are
/// recomputed.
size_t activation_bytes_per_sequence(const DeclaredWorker& worker);

/// Every worker tells what it needs, and learns the needs of the others on its host.
std::vector<size_t> needs_of_neighbours(World& world, size_t mine);

/// Counts the matmuls, forward and backward, as MaxText does: without activation checkpointing. A
/// frozen weight needs no matmul for its gradient.
FlopCounts training_flops(const ModelGraph& graph);

}  // namespace trainer
