#include "loop/step_control.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "plan/transfer.h"

namespace trainer {
namespace {

enum PlanField { inverse_weight, known_updates, schedules };
enum ScalerField { scale, steps, overflows };

// A NaN compares as false.
at::Tensor fits_fp32(const at::Tensor& magnitude) {
  return magnitude.le(std::numeric_limits<float>::max());
}

at::Tensor host_numbers(const std::vector<double>& numbers, c10::Device device) {
  at::Tensor tensor = host_buffer(std::ssize(numbers), at::kDouble, device);
  std::ranges::copy(numbers, tensor.mutable_data_ptr<double>());
  return tensor;
}

}  // namespace

Verdict Verdict::read(std::span<const double, numbers> values) {
  return {.loss_sum = values[0],
          .gradient_norm = values[1],
          .learning_rate = values[2],
          .loss_scale = values[3],
          .applied = values[4] != 0,
          .scaler = {values[5], static_cast<int64_t>(values[6]), static_cast<int64_t>(values[7])}};
}

StepControl::StepControl(const Rules& rules, c10::Device device, int64_t updates,
                         const ScalerState& scaler)
    : rules_(rules),
      plan_(host_numbers(std::vector<double>(schedules + (2 * rules.scheduled_values)), device)
                .to(device)),
      updates_(host_numbers({static_cast<double>(updates)}, device).to(device)[0]),
      scaler_(host_numbers({scaler.loss_scale, static_cast<double>(scaler.steps_since_rescale),
                            static_cast<double>(scaler.overflows_since_rescale)},
                           device)
                  .to(device)) {}

void StepControl::plan(const StepPlan& plan) {
  std::vector<double> numbers{plan.weight > 0 ? 1 / plan.weight : 0,
                              static_cast<double>(plan.updates)};
  for (const std::vector<double>& values : plan.schedules) {
    numbers.insert(numbers.end(), values.begin(), values.end());
  }
  queue_copy(host_numbers(numbers, plan_.device()), plan_);
}

at::Tensor StepControl::loss_gradient() const {
  return (plan_[inverse_weight] * scaler_[scale]).to(at::kFloat);
}

void StepControl::unscale(const std::vector<Parameter*>& parameters) {
  unscaled_ = true;
  if (rules_.scaling.is_on()) {
    const at::Tensor inverse = scaler_[scale].reciprocal().to(at::kFloat);
    for (Parameter* parameter : parameters) {
      parameter->gradient().mul_(inverse);
    }
  }
}

at::Tensor StepControl::judge(const at::Tensor& totals, Update& update) {
  const at::Tensor used_scale = scaler_[scale].clone();
  const at::Tensor unscale =
      std::exchange(unscaled_, false) ? used_scale.new_ones({}) : used_scale.reciprocal();
  const at::Tensor norm = totals[1].sqrt() * unscale;
  const at::Tensor finite = fits_fp32(norm);
  const at::Tensor has_targets = plan_[inverse_weight].gt(0);
  at::Tensor applies = finite & has_targets;
  if (rules_.check_loss) {
    applies &= fits_fp32(totals[0].abs());
  }
  const at::Tensor both = plan_.slice(0, schedules).view({2, -1});
  const at::Tensor values = at::where(updates_.eq(plan_[known_updates]), both[0], both[1]);
  scheduled_ = values.to(at::kFloat);
  const at::Tensor applied = applies.to(at::kDouble);
  updates_.add_(applied);

  const at::Tensor multiplier =
      rules_.clip_norm > 0
          ? (norm + 1e-6).reciprocal_().mul_(rules_.clip_norm).clamp_max_(1) * unscale
          : unscale;
  update.gradient_multiplier = multiplier.to(at::kFloat);
  update.learning_rate = scheduled_[0];
  update.count = updates_.to(at::kLong).add_(rules_.optimizer_lead);
  update.skip = applies.logical_not();
  if (rules_.scaling.dynamic) {
    adapt_scale(finite, has_targets);
  }
  return at::cat({at::stack({totals[0], norm, values[0], used_scale, applied}), scaler_});
}

// This follows Model Zoo's rule, in which growth takes one clean step more than `growth_steps`.
void StepControl::adapt_scale(const at::Tensor& finite, const at::Tensor& has_targets) {
  const LossScaling& rule = rules_.scaling;
  const at::Tensor counted = scaler_[steps] + 1;
  const at::Tensor overflowed = scaler_[overflows] + finite.logical_not();
  const at::Tensor falls = (overflowed / counted).gt(rule.overflow_tolerance);
  const at::Tensor grows = counted.gt(rule.growth_steps);
  const at::Tensor next =
      at::where(falls, scaler_[scale] / 2, at::where(grows, scaler_[scale] * 2, scaler_[scale]));
  const at::Tensor stays = (falls | grows).logical_not();
  const at::Tensor adapted =
      at::stack({next.clamp(rule.least, rule.most), counted * stays, overflowed * stays});
  scaler_.copy_(at::where(has_targets, adapted, scaler_));
}

void StepControl::clip_values(const std::vector<Parameter*>& parameters,
                              const Update& update) const {
  if (rules_.clip_value > 0) {
    const at::Tensor upper = update.gradient_multiplier.reciprocal() * rules_.clip_value;
    const at::Tensor lower = -upper;
    for (Parameter* parameter : parameters) {
      parameter->gradient().clamp_(lower, upper);
    }
  }
}

}  // namespace trainer
