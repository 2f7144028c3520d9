// The options that may be `auto`. Each affects rounding, so a resumed run keeps the choice that its
// checkpoint `recorded` wherever it can.
#pragma once

#include <cstddef>

#include <c10/core/ScalarType.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/backend.h>

#include "config/settings.h"

namespace trainer {

void resolve_threads(Options& run, const Settings& recorded);

/// Refuses a precision that the backend lacks, and warns of a slow one.
at::ScalarType resolve_dtype(Options& precision, const Backend& backend, const Settings& recorded);

/// In bytes, on the backend's device.
struct MemoryPlan {
  size_t available = 0;
  /// With the gradients.
  size_t state = 0;
  /// The copy from which a checkpoint is written.
  size_t staging = 0;
  /// The rows of the steps that are under way or read ahead.
  size_t rows = 0;
  /// Of a micro-batch.
  size_t per_row = 0;

  size_t without_activations() const { return state + staging + rows; }
};

void resolve_micro_batch(Options& data, const MemoryPlan& plan, const Settings& recorded);

void resolve_evaluation_batch(Options& eval, const Options& data);

/// Refuses a run that the system would kill for its size.
void check_fits(const MemoryPlan& plan);

}  // namespace trainer
