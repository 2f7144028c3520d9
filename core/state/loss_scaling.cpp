#include "state/loss_scaling.h"

#include <algorithm>
#include <format>

namespace trainer {

LossScaling LossScaling::resolve(Options& precision) {
  const Value& scale = precision.resolve(
      "loss_scale", precision.is("dtype", "fp16") ? Value("dynamic") : Value(1.0));
  if (!precision.is("loss_scale", "dynamic")) {
    for (const char* option : {"initial_loss_scale", "min_loss_scale", "max_loss_scale",
                               "growth_steps", "overflow_tolerance"}) {
      if (precision.has(option)) {
        precision.refuse(option, "it needs precision.loss_scale=dynamic");
      }
    }
    return {.initial = scale.real(), .least = scale.real(), .most = scale.real()};
  }

  const LossScaling scaling{
      .dynamic = true,
      .initial = precision.resolve("initial_loss_scale", 0x1p15).real(),
      .least = precision.resolve("min_loss_scale", 0x1p-14).real(),
      .most = precision.resolve("max_loss_scale", 0x1p15).real(),
      .growth_steps = precision.resolve("growth_steps", 2000).integer(),
      .overflow_tolerance = precision.resolve("overflow_tolerance", 0.0).real()};
  if (scaling.least > scaling.most) {
    precision.refuse("min_loss_scale",
                     std::format("it cannot be above precision.max_loss_scale ({})", scaling.most));
  }
  return scaling;
}

ScalerState LossScaling::resume(const ScalerState& saved) const {
  ScalerState state = dynamic && saved.loss_scale > 0 ? saved : ScalerState{initial};
  state.loss_scale = std::clamp(state.loss_scale, least, most);
  return state;
}

}  // namespace trainer
