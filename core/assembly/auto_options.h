// The options that may be `auto`. Each affects rounding, so a resumed run keeps the choice that its
// checkpoint `recorded` wherever it can.
#pragma once

#include <cstddef>
#include <cstdint>

#include <c10/core/ScalarType.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/model.h>

#include "config/settings.h"
#include "mesh/mesh.h"
#include "plan/memory_plan.h"

namespace trainer {

/// Without the choices that only suited another mesh.
Settings for_this_mesh(Settings recorded, const MeshShape& shape);

/// Counts this one. A scheduler may have given each worker cores of its own. Every worker calls it.
int workers_on_my_cores(World& world, int local_workers);

void resolve_threads(Options& run, const Settings& recorded, int workers_on_these_cores);

/// Refuses a precision that the backend lacks, and warns of a slow one.
at::ScalarType resolve_dtype(Options& precision, const Backend& backend, const Settings& recorded);

/// Of the default that `run.init_from` gives `precision.frozen_dtype`.
constexpr const char* origin_of_frozen_dtype = "the weights of run.init_from";

/// With nothing frozen it is fp32, and a type that the user chose is refused.
at::ScalarType resolve_frozen_dtype(Options& precision, const ModelGraph& graph);

/// Every worker calls it, and all choose alike. The plan gets the choice.
void resolve_micro_batch(Options& data, MemoryPlan& plan, const Settings& recorded,
                         const Mesh& mesh);

void resolve_evaluation_batch(Options& eval, const Options& data);

}  // namespace trainer
