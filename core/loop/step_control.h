// Takes a step's decisions on the device: loss scale, skipping, learning rate and clipping.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <trainer/api/tensor/optimizer.h>

#include "state/loss_scaling.h"

namespace trainer {

/// What the host knows when it queues a step.
struct StepPlan {
  /// The sum of the targets' weights.
  double weight = 0;
  /// The number of updates that are known to be applied. One more may be under way.
  int64_t updates = 0;
  /// The scheduled values after that many updates, and after one more. Learning rate comes first.
  std::array<std::vector<double>, 2> schedules;
};

/// What the device decided.
struct Verdict {
  double loss_sum = 0;
  /// The norm without the loss scale, before clipping.
  double gradient_norm = 0;
  double learning_rate = 0;
  /// The loss scale that the step used.
  double loss_scale = 1;
  bool applied = false;
  ScalerState scaler;

  static constexpr size_t numbers = 8;
  static Verdict read(std::span<const double, numbers> values);
};

class StepControl {
 public:
  struct Rules {
    LossScaling scaling;
    /// 0 turns either kind of clipping off.
    double clip_norm = 0;
    double clip_value = 0;
    /// Whether a loss that is not finite prevents the update.
    bool check_loss = true;
    /// By how many updates the optimizer's count is ahead of the schedule's.
    int64_t optimizer_lead = 0;
    int64_t scheduled_values = 1;
  };

  StepControl(const Rules& rules, c10::Device device, int64_t updates, const ScalerState& scaler);

  /// This is the only call whose arguments differ from step to step; the others can be recorded.
  void plan(const StepPlan& plan);
  /// The gradient to send into the summed loss, as an fp32 scalar.
  at::Tensor loss_gradient() const;
  /// Takes the loss scale out of the gradients now, instead of leaving that to the update.
  void unscale(const std::vector<Parameter*>& parameters);
  /// Takes float64 [the summed loss, the gradients' squared norm], advances the scaler, and sets
  /// the tensors of `update`. Gives the numbers of a Verdict.
  at::Tensor judge(const at::Tensor& totals, Update& update);
  /// Returns, in fp32, the plan's scheduled values that the last `judge` chose.
  const at::Tensor& scheduled() const { return scheduled_; }
  void clip_values(const std::vector<Parameter*>& parameters, const Update& update) const;

 private:
  void adapt_scale(const at::Tensor& finite, const at::Tensor& has_targets);

  Rules rules_;
  bool unscaled_ = false;
  at::Tensor scheduled_;
  // These tensors are all float64.
  at::Tensor plan_;
  at::Tensor updates_;
  /// The fields of ScalerState.
  at::Tensor scaler_;
};

}  // namespace trainer
