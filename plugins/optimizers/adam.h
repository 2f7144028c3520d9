// Adam and AdamW. They use the backend's fused update wherever the options allow.
#pragma once

#include <trainer/api/tensor/op_table.h>

#include "formula.h"

namespace trainer::optimizers {

class AdamBase : public Formula {
 public:
  void update(const Update& update) override {
    const bool decays = decay().strength > 0 || update.weight_decay.defined();
    if (amsgrad_ || !corrects_bias_ || eps_root_ > 0 ||
        !options_.is("first_moment_dtype", "fp32") || (decays && !is_decoupled_)) {
      Formula::update(update);
      return;
    }
    sdk::AdamWUpdate op{.beta1 = betas_.first,
                        .beta2 = betas_.second,
                        .eps = eps_,
                        .learning_rate = update.learning_rate,
                        .gradient_multiplier = multiplier_of(update),
                        .count = update.count,
                        .skip = update.skip,
                        .eps_before_correction = is_modelzoo_,
                        .is_last_write = true,
                        .decay_multiplier = update.weight_decay};
    op.entries.reserve(entries().size());
    for (const auto& [parameter, state] : entries()) {
      op.entries.push_back({parameter, *state.at("exp_avg").tensor, *state.at("exp_avg_sq").tensor,
                            decay().of(*parameter, update).factor});
    }
    update.ops->run(op);
  }

 protected:
  static void declare_shared(Options& options, const char* betas, const char* weight_decay) {
    options
        .declare("variant", OptionType::choice,
                 "Which implementation to match: modelzoo adds eps before the bias correction, and "
                 "pytorch after it")
        .words({"pytorch", "modelzoo"})
        .by_default("pytorch")
        .shapes_state();
    declare_common(options, 1e-3);
    declare_betas(options).by_default_from(betas);
    declare_eps(options).by_default_from("1e-8; for modelzoo 1e-6");
    declare_eps_root(options);
    WeightDecay::declare_options(options).by_default_from(weight_decay);
    declare_switch(options, "amsgrad", "AMSGrad: divide by the largest second moment so far", false)
        .on_resume(OnResume::fixed);
    declare_switch(options, "correct_bias", "Apply bias correction to the moments", true);
    declare_moment_dtypes(options);
  }

  AdamBase(Options& options, bool is_decoupled)
      : Formula(with_defaults(options, is_decoupled)),
        options_(options),
        is_decoupled_(is_decoupled),
        is_modelzoo_(options.is("variant", "modelzoo")),
        amsgrad_(options.boolean("amsgrad")),
        corrects_bias_(options.boolean("correct_bias")),
        betas_(options),
        eps_(options.real("eps")),
        eps_root_(options.real("eps_root")) {}

 private:
  static const Options& with_defaults(Options& options, bool is_decoupled) {
    const bool is_modelzoo = options.is("variant", "modelzoo");
    const bool is_usual_adamw = is_decoupled && !is_modelzoo;
    options.resolve("betas", Value::List{0.9, is_usual_adamw ? 0.95 : 0.999});
    options.resolve("eps", is_modelzoo ? 1e-6 : 1e-8);
    options.resolve("weight_decay", is_usual_adamw ? 0.1 : 0.0);
    return options;
  }

  std::vector<Slot> slots_of(const Parameter& parameter) const override {
    using enum sdk::NoiseFor;
    std::vector<Slot> slots{moment_slot(options_, parameter, "exp_avg", first_moment),
                            moment_slot(options_, parameter, "exp_avg_sq", second_moment)};
    // Rounded up now and then, a maximum would only ever grow.
    if (amsgrad_) {
      slots.push_back({"max_exp_avg_sq"});
    }
    return slots;
  }

  void apply(Step& step) const override {
    if (!is_decoupled_) {
      step.add_decay_to_gradient();
    }
    at::Tensor mean = step.average("exp_avg", step.gradient, betas_.first);
    at::Tensor square = step.average("exp_avg_sq", step.gradient.square(), betas_.second);
    if (amsgrad_) {
      square = step["max_exp_avg_sq"] = step["max_exp_avg_sq"].maximum(square);
    }
    if (corrects_bias_) {
      const at::Tensor& first = step.clock->correction(betas_.first);
      const at::Tensor& second = step.clock->correction(betas_.second);
      mean = mean * (is_modelzoo_ ? second.sqrt() / first : first.reciprocal());
      square = is_modelzoo_ ? square : square / second;
    }
    const at::Tensor direction = mean / (square + eps_root_).sqrt_().add_(eps_);
    step.descend(is_decoupled_ ? step.with_decay(direction) : direction);
  }

  const Options& options_;
  bool is_decoupled_;
  bool is_modelzoo_;
  bool amsgrad_;
  bool corrects_bias_;
  Betas betas_;
  double eps_;
  double eps_root_;
};

class Adam final : public AdamBase {
 public:
  static void declare_options(Options& options) { declare_shared(options, "[0.9, 0.999]", "0"); }
  explicit Adam(Options& options) : AdamBase(options, false) {}
};

class AdamW final : public AdamBase {
 public:
  static void declare_options(Options& options) {
    declare_shared(options, "[0.9, 0.95]; for modelzoo [0.9, 0.999]", "0.1; for modelzoo 0");
  }
  explicit AdamW(Options& options) : AdamBase(options, true) {}
};

}  // namespace trainer::optimizers
