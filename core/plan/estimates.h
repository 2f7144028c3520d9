// What a declared model will take of memory and of arithmetic.
#pragma once

#include <vector>

#include <c10/core/ScalarType.h>

#include "plan/memory_plan.h"
#include "plan/purpose.h"

namespace trainer {

class Backend;
class Checkpointer;
class Configuration;
class Mesh;
class ModelGraph;
class Network;
class World;

/// A worker whose network is declared, and not yet allocated.
struct DeclaredWorker {
  Configuration* configuration = nullptr;
  Purpose purpose = Purpose::training;
  const Network* network = nullptr;
  const Mesh* mesh = nullptr;
  Backend* backend = nullptr;
  /// Null if it saves nothing.
  const Checkpointer* checkpointer = nullptr;
  at::ScalarType dtype = at::kFloat;
  int local_workers = 1;
};

/// Of this worker, with what is free now, and for no rows of a micro-batch yet.
MemoryPlan plan_memory(const DeclaredWorker& worker);

/// Every worker tells what it needs, and learns that of the others on its host.
std::vector<size_t> needs_of_neighbours(World& world, size_t mine);

/// Of the matrix products, forward and backward, as MaxText counts them: without recomputation. A
/// frozen weight has no gradient's product.
double training_flops_per_token(const ModelGraph& graph);

}  // namespace trainer
