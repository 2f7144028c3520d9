// The optimizers that keep Adam's moments, or nearly, and use them differently.
#pragma once

#include "formula.h"

namespace trainer::optimizers {

class WithMoments : public Formula {
 protected:
  struct Defaults {
    double rate = 1e-3;
    double beta2 = 0.999;
    double eps = 1e-6;
    double weight_decay = 0;
  };

  static void declare_shared(Options& options, const Defaults& defaults) {
    declare_common(options, defaults.rate);
    declare_betas(options).by_default(Value::List{0.9, defaults.beta2});
    declare_eps(options).by_default(defaults.eps);
    WeightDecay::declare_options(options).by_default(defaults.weight_decay);
  }

  explicit WithMoments(const Options& options)
      : Formula(options), betas_(options), eps_(options.real("eps")) {}

  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"exp_avg"}, {"exp_avg_sq"}};
  }

  std::pair<at::Tensor, at::Tensor> advance_moments(Step& step) const {
    return {step.average("exp_avg", step.gradient, betas_.first),
            step.average("exp_avg_sq", step.gradient.square(), betas_.second)};
  }

  const Betas& betas() const { return betas_; }
  double eps() const { return eps_; }

 private:
  Betas betas_;
  double eps_;
};

class AdamPax final : public WithMoments {
 public:
  static void declare_options(Options& options) {
    declare_shared(options, {.beta2 = 0.95, .eps = 1e-8, .weight_decay = 0.1});
    declare_eps_root(options);
  }
  explicit AdamPax(Options& options) : WithMoments(options), eps_root_(options.real("eps_root")) {}

 private:
  // The slots have names of their own, so that they are never taken for AdamW's.
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"corrected_avg"}, {"corrected_avg_sq"}};
  }

  void apply(Step& step) const override {
    const auto average = [&](std::string_view name, const at::Tensor& value, double beta) {
      const at::Tensor share = (1 - beta) / step.clock->correction(beta);
      return step[name] = step[name].lerp(value, share.to(at::kFloat));
    };
    const at::Tensor mean = average("corrected_avg", step.gradient, betas().first);
    const at::Tensor square = average("corrected_avg_sq", step.gradient.square(), betas().second);
    step.descend(step.with_decay(mean / (square + eps_root_).sqrt_().add_(eps())));
  }

  double eps_root_;
};

class Adamax final : public WithMoments {
 public:
  static void declare_options(Options& options) { declare_shared(options, {}); }
  explicit Adamax(Options& options) : WithMoments(options) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"exp_avg"}, {"exp_inf"}};
  }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    const at::Tensor& mean = step.average("exp_avg", step.gradient, betas().first);
    step["exp_inf"] = (step["exp_inf"] * betas().second).maximum(step.gradient.abs() + eps());
    step.descend(mean / (step["exp_inf"] * step.clock->correction(betas().first)));
  }
};

class NAdam final : public WithMoments {
 public:
  static void declare_options(Options& options) {
    declare_shared(options, {.rate = 2e-3, .eps = 1e-8});
    declare_real(options, "momentum_decay", "How fast the momentum rises to the first beta", 4e-3);
  }
  explicit NAdam(Options& options)
      : WithMoments(options), momentum_decay_(options.real("momentum_decay")) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"exp_avg"}, {"exp_avg_sq"}, {.name = "mu_product", .shape = Shape()}};
  }

  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    const auto [mean, square] = advance_moments(step);
    const auto momentum_at = [&](const at::Tensor& count) {
      return betas().first * (1 - (0.5 * at::pow(0.96, count * momentum_decay_)));
    };
    const at::Tensor now = momentum_at(step.clock->count());
    const at::Tensor next = momentum_at(step.clock->count() + 1);
    const at::Tensor product = step["mu_product"] = step.starting_at("mu_product", 1) * now;
    // Model Zoo counts `now` twice here, and PyTorch once.
    const at::Tensor ahead = (mean * (next / (1 - (product * now * next)))) +
                             (step.gradient * ((1 - now) / (1 - product)));
    step.descend(ahead / (square / step.clock->correction(betas().second)).sqrt_().add_(eps()));
  }

  double momentum_decay_;
};

class RAdam final : public WithMoments {
 public:
  static void declare_options(Options& options) { declare_shared(options, {}); }
  explicit RAdam(Options& options) : WithMoments(options) {}

 private:
  void apply(Step& step) const override {
    step.add_decay_to_gradient();
    const auto [mean, square] = advance_moments(step);
    const at::Tensor& correction = step.clock->correction(betas().second);
    // The number of gradients that the second moment stands for: in the end, and now.
    const double limit = (2 / (1 - betas().second)) - 1;
    const at::Tensor length = limit - (2 * step.clock->count() * (1 - correction) / correction);
    const at::Tensor rectifier =
        ((length - 4) * (length - 2) * limit * correction / ((limit - 4) * (limit - 2) * length))
            .sqrt();
    // Until the second moment is trusted, the divisor is only the first one's correction.
    const at::Tensor& first = step.clock->correction(betas().first);
    const at::Tensor is_trusted = length.gt(5);
    const at::Tensor of_root = at::where(is_trusted, first / rectifier, 0.0);
    step.descend(mean /
                 square.sqrt().mul_(of_root).add_(at::where(is_trusted, of_root * eps(), first)));
  }
};

class Lion final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-4);
    declare_pair(options, "betas", "The momentum's weight in the update, and its decay rate")
        .below(1)
        .by_default(Value::List{0.9, 0.99})
        .shapes_state();
    WeightDecay::declare_options(options).by_default(0.0);
  }
  explicit Lion(Options& options) : Formula(options), betas_(options) {}

 private:
  std::vector<Slot> slots_of(const Parameter& /*parameter*/) const override {
    return {{"exp_avg"}};
  }

  void apply(Step& step) const override {
    step.descend(step.with_decay(step["exp_avg"].lerp(step.gradient, 1 - betas_.first).sign_()));
    step.average("exp_avg", step.gradient, betas_.second);
  }

  Betas betas_;
};

}  // namespace trainer::optimizers
