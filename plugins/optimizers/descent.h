// The optimizers that step along the gradient or its sign, with no second moment.
#pragma once

#include "formula.h"

namespace trainer::optimizers {

/// Model Zoo's rule: dampening applies from the first update.
class Sgd final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-3);
    declare_real(options, "momentum", "The momentum factor", 0);
    declare_real(options, "dampening",
                 "The dampening of the momentum: the fraction of each gradient that it ignores", 0)
        .at_most(1);
    declare_switch(options, "nesterov", "Use Nesterov momentum", false);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit Sgd(Options& options)
      : Formula(options),
        momentum_(options.real("momentum")),
        dampening_(options.real("dampening")),
        nesterov_(options.boolean("nesterov")) {
    if (nesterov_ && (momentum_ == 0 || dampening_ != 0)) {
      options.refuse("nesterov", "it needs a momentum above 0 and no dampening");
    }
    if (momentum_ == 0 && dampening_ != 0) {
      options.refuse("dampening", "it needs a momentum above 0");
    }
  }

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return momentum_ == 0 ? std::vector<Slot>() : std::vector<Slot>{{"momentum_buffer"}};
  }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    if (momentum_ == 0) {
      step.descend(step.gradient);
      return;
    }
    at::Tensor& buffer = step["momentum_buffer"];
    buffer = (buffer * momentum_).add_(step.gradient, 1 - dampening_);
    step.descend(nesterov_ ? step.gradient.add(buffer, momentum_) : buffer);
  }

  double momentum_;
  double dampening_;
  bool nesterov_;
};

class Asgd final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-2);
    declare_real(options, "lambd",
                 "The decay term, which shrinks the weights and, over time, the learning rate",
                 1e-4);
    declare_real(options, "alpha", "The exponent of the learning rate's decay", 0.75);
    declare_real(options, "t0", "The update at which averaging begins", 1e6);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit Asgd(Options& options)
      : Formula(options),
        lambd_(options.real("lambd")),
        alpha_(options.real("alpha")),
        t0_(options.real("t0")) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"ax"}, {.name = "eta", .shape = Shape()}, {.name = "mu", .shape = Shape()}};
  }

  // Each update computes the next one's learning rate, so a schedule acts one update late.
  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    const at::Tensor& count = step.clock->count();
    const at::Tensor scheduled =
        std::exchange(step.rate, step.starting_at("eta", unscheduled_rate()));
    step.descend(step.gradient.add(step.weight, lambd_));
    step["ax"] = step["ax"].lerp(step.weight, step.starting_at("mu", 1));
    step["eta"] = scheduled / (1 + (lambd_ * scheduled * count)).pow(alpha_);
    step["mu"] = (count - t0_).clamp_min(1).reciprocal();
  }

  double lambd_;
  double alpha_;
  double t0_;
};

class Rprop final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-3);
    declare_pair(options, "etas",
                 "The factors for a step size when the gradient's sign flips, and when it stays")
        .by_default(Value::List{0.5, 1.2});
    declare_pair(options, "step_sizes", "The minimum and maximum step size")
        .by_default(Value::List{1e-6, 50.0});
  }

  explicit Rprop(Options& options)
      : Formula(options, {}), etas_(options.reals("etas")), bounds_(options.reals("step_sizes")) {
    if (etas_[0] == 0 || etas_[0] >= 1 || etas_[1] <= 1) {
      options.refuse("etas", "the first must be between 0 and 1, and the second above 1");
    }
    if (bounds_[0] > bounds_[1]) {
      options.refuse("step_sizes", "the minimum comes first");
    }
  }

  bool follows_rate() const override { return false; }
  std::optional<double> base_weight_decay() const override { return std::nullopt; }

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"prev"}, {"step_size"}};
  }

  void apply(Step& step) const override {
    // Masks of 0 and 1 are several times faster than `where`, which ATen does not vectorize.
    const at::Tensor agreement = (step.gradient * step["prev"]).sign_();
    const at::Tensor holds = agreement.relu();
    const at::Tensor turns = holds - agreement;
    at::Tensor& size = step.starting_at("step_size", unscheduled_rate());
    const at::Tensor factor = (1 - holds - turns).add_(holds, etas_[1]).add_(turns, etas_[0]);
    size = (size * factor).clamp_(bounds_[0], bounds_[1]);
    step["prev"] = step.gradient.addcmul(step.gradient, turns, -1);
    step.weight = step.weight.addcmul(step["prev"].sign(), size, -1);
  }

  std::vector<double> etas_;
  std::vector<double> bounds_;
};

}  // namespace trainer::optimizers
