// The optimizers that divide the gradient itself by the root of its squares.
#pragma once

#include "formula.h"

namespace trainer::optimizers {

class Adagrad final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-2);
    declare_real(options, "lr_decay",
                 "The learning rate is divided by 1 + lr_decay * the number of updates", 0);
    declare_real(options, "initial_accumulator_value",
                 "The initial value of the sum of squared gradients", 0);
    declare_eps(options).by_default(1e-6);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit Adagrad(Options& options)
      : Formula(options),
        rate_decay_(options.real("lr_decay")),
        initial_sum_(options.real("initial_accumulator_value")),
        eps_(options.real("eps")) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override { return {{"sum"}}; }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    step["sum"] = step.starting_at("sum", initial_sum_).addcmul(step.gradient, step.gradient);
    step.rate = (step.rate / (1 + ((step.clock->count() - 1) * rate_decay_))).to(at::kFloat);
    step.descend(step.gradient / step["sum"].sqrt().add_(eps_));
  }

  double rate_decay_;
  double initial_sum_;
  double eps_;
};

class Adadelta final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1);
    declare_real(options, "rho", "The decay rate of both running averages", 0.9).at_most(1);
    declare_eps(options).by_default(1e-6);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit Adadelta(Options& options)
      : Formula(options), rho_(options.real("rho")), eps_(options.real("eps")) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"square_avg"}, {"acc_delta"}};
  }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    const at::Tensor& square = step.average("square_avg", step.gradient.square(), rho_);
    const at::Tensor delta = step.gradient * ((step["acc_delta"] + eps_) / (square + eps_)).sqrt_();
    step.average("acc_delta", delta.square(), rho_);
    step.descend(delta);
  }

  double rho_;
  double eps_;
};

class RmsProp final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-2);
    declare_real(options, "alpha", "The decay rate of the running averages", 0.99).at_most(1);
    declare_eps(options).by_default(1e-8);
    declare_real(options, "momentum", "The momentum factor", 0);
    declare_switch(options, "centered", "Normalize by the gradient's estimated standard deviation",
                   false)
        .on_resume(OnResume::fixed);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit RmsProp(Options& options)
      : Formula(options),
        alpha_(options.real("alpha")),
        eps_(options.real("eps")),
        momentum_(options.real("momentum")),
        is_centered_(options.boolean("centered")) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    std::vector<Slot> slots{{"square_avg"}};
    if (momentum_ > 0) {
      slots.push_back({"momentum_buffer"});
    }
    if (is_centered_) {
      slots.push_back({"grad_avg"});
    }
    return slots;
  }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    at::Tensor square = step.average("square_avg", step.gradient.square(), alpha_);
    if (is_centered_) {
      // Rounding can take the variance of a steady gradient below zero.
      square = (square - step.average("grad_avg", step.gradient, alpha_).square()).clamp_min_(0);
    }
    at::Tensor direction = step.gradient / square.sqrt().add_(eps_);
    if (momentum_ > 0) {
      direction = step["momentum_buffer"] = direction.add_(step["momentum_buffer"], momentum_);
    }
    step.descend(direction);
  }

  double alpha_;
  double eps_;
  double momentum_;
  bool is_centered_;
};

}  // namespace trainer::optimizers
