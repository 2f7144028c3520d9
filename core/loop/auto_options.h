// The options that may be `auto`. Each affects rounding, so a resumed run keeps the choice that its
// checkpoint `recorded` wherever it can.
#pragma once

#include <cstddef>
#include <cstdint>

#include <c10/core/ScalarType.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/backend.h>

#include "config/settings.h"
#include "mesh/mesh.h"

namespace trainer {

/// Without the choices that only suited another mesh.
Settings for_this_mesh(Settings recorded, const MeshShape& shape);

/// Counts this one. A scheduler may have given each worker cores of its own. Every worker calls it.
int workers_on_my_cores(World& world, int local_workers);

void resolve_threads(Options& run, const Settings& recorded, int workers_on_these_cores);

/// Refuses a precision that the backend lacks, and warns of a slow one.
at::ScalarType resolve_dtype(Options& precision, const Backend& backend, const Settings& recorded);

at::ScalarType frozen_dtype(const Options& precision);

/// For one worker, in bytes, on the backend's device.
struct MemoryPlan {
  size_t available = 0;
  /// With the gradients.
  size_t state = 0;
  /// The copy from which a checkpoint is written, and the snapshots.
  size_t staging = 0;
  /// The rows of the steps that are under way or read ahead.
  size_t rows = 0;
  /// Of a micro-batch.
  size_t per_row = 0;
  /// Otherwise a row needs much less than that, since no activations are kept.
  bool trains = true;

  size_t without_activations() const { return state + staging + rows; }
};

/// How many of `batch` rows fit in `share` of the available memory; at least 1.
int64_t rows_that_fit(const MemoryPlan& plan, double share, int64_t batch);

/// Every worker calls it, and all choose alike.
void resolve_micro_batch(Options& data, const MemoryPlan& plan, const Settings& recorded,
                         const Mesh& mesh);

void resolve_evaluation_batch(Options& eval, const Options& data);

/// Refuses a run that the system would kill for its size.
void check_fits(const MemoryPlan& plan);

}  // namespace trainer
