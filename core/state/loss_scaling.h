// The options and the state of loss scaling, on the host.
#pragma once

#include <cstdint>

#include <trainer/api/options.h>

namespace trainer {

/// The fields have Model Zoo's names.
struct ScalerState {
  /// This is 0 until a run has scaled dynamically.
  double loss_scale = 0;
  int64_t steps_since_rescale = 0;
  int64_t overflows_since_rescale = 0;
};

struct LossScaling {
  /// Resolves the options of `[precision]` that follow from its resolved `dtype`.
  static LossScaling resolve(Options& precision);

  bool is_on() const { return dynamic || initial != 1; }
  /// Returns the state that a run resumes with, given the state that it saved.
  ScalerState resume(const ScalerState& saved) const;
  /// Whether a lower scale is left to try after an overflow at this one.
  bool can_fall_from(double scale) const { return dynamic && scale > least; }

  bool dynamic = false;
  double initial = 1;
  double least = 1;
  double most = 1;
  int64_t growth_steps = 0;
  double overflow_tolerance = 0;
};

}  // namespace trainer
