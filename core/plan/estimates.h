// What a declared model will take of memory and of arithmetic.
#pragma once

#include <vector>

#include <c10/core/ScalarType.h>

#include "plan/memory_plan.h"

namespace trainer {

class Assembly;
class ModelGraph;
class World;

/// Of this worker, with what is free now, and for no rows of a micro-batch yet.
MemoryPlan plan_memory(const Assembly& assembly, at::ScalarType dtype, int local_workers);

/// Every worker tells what it needs, and learns that of the others on its host.
std::vector<size_t> needs_of_neighbours(World& world, size_t mine);

/// Of the matrix products, forward and backward, as MaxText counts them: without recomputation. A
/// frozen weight has no gradient's product.
double training_flops_per_token(const ModelGraph& graph);

}  // namespace trainer
