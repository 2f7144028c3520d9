// Resolves the options that may be `auto`. Each affects rounding, so a resumed run keeps the choice
// that its checkpoint `recorded` wherever it can.
#pragma once

#include <cstddef>
#include <cstdint>

#include <c10/core/ScalarType.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/model.h>

#include "config/settings.h"
#include "mesh/mesh.h"
#include "network/weight_formats.h"
#include "plan/estimates.h"
#include "plan/memory_plan.h"

namespace trainer {

/// Drops the recorded choices that only suited another mesh.
Settings for_this_mesh(Settings recorded, const MeshShape& shape);

/// Counts this worker too. A job scheduler may give each its own cores. Every worker calls it.
int workers_on_my_cores(World& world, int local_workers);

void resolve_threads(Options& run, const Settings& recorded, int workers_on_these_cores);

/// Refuses a precision that the backend lacks, and warns of a slow one.
at::ScalarType resolve_dtype(Options& precision, const Backend& backend, const Settings& recorded);

/// Refuses a format that the backend lacks, and warns of one that it only emulates.
MatmulPrecision resolve_matmul(const Options& precision, const Backend& backend);

/// The origin shown for the default that `run.init_from` gives `precision.frozen_dtype`.
constexpr const char* origin_of_frozen_dtype = "the weights of run.init_from";
/// The origin of a `model.vocab_size` that a new run has inherited, and which may therefore grow.
constexpr const char* origin_of_vocabulary = "the vocabulary of run.init_from";

/// If nothing is frozen, returns fp32 and refuses a type that the user chose.
WeightFormat resolve_frozen_dtype(Options& precision, const ModelGraph& graph);

/// Chooses the fewest blocks to recompute with which the run fits, and brings the plan up to date.
/// Every worker calls it. A smaller micro-batch costs less, so that gives way first if it may.
void resolve_recomputation(const DeclaredWorker& worker, MemoryPlan& plan,
                           const Settings& recorded);

/// Every worker calls it, and all choose the same size. The choice is also stored in `plan`.
void resolve_micro_batch(Options& data, MemoryPlan& plan, const Settings& recorded,
                         const Mesh& mesh);

void resolve_evaluation_batch(Options& eval, const Options& data);

}  // namespace trainer
