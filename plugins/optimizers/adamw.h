#pragma once

#include <vector>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/optimizer.h>
#include <trainer/sdk/ops/ops.h>

#include "weight_decay.h"

namespace trainer::optimizers {

class AdamW final : public Optimizer, public Replayable {
 public:
  static void declare_options(Options& options) {
    options
        .declare("variant", OptionType::choice,
                 "Whose rule: modelzoo adds eps before the bias correction, and pytorch after it")
        .words({"pytorch", "modelzoo"})
        .by_default("pytorch");
    options.declare("lr", OptionType::real, "The peak learning rate").by_default(1e-3).at_least(0);
    options.declare("betas", OptionType::real, "How slowly the first and second moments forget")
        .list(2)
        .by_default_from("[0.9, 0.95]; for modelzoo [0.9, 0.999]")
        .at_least(0)
        .below(1);
    options.declare("eps", OptionType::real, "Added to the root of the second moment")
        .by_default_from("1e-8; for modelzoo 1e-6")
        .above(0);
    WeightDecay::declare_options(options, "0.1; for modelzoo 0");
  }

  explicit AdamW(Options& options)
      : is_modelzoo_(options.is("variant", "modelzoo")),
        learning_rate_(options.real("lr")),
        eps_(options.resolve("eps", is_modelzoo_ ? 1e-6 : 1e-8).real()),
        decay_(options, is_modelzoo_ ? 0 : 0.1) {
    options.resolve("betas", Value::List{0.9, is_modelzoo_ ? 0.999 : 0.95});
    betas_ = options.reals("betas");
  }

  void* query(std::string_view asked) noexcept override {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }

  double base_learning_rate() const override { return learning_rate_; }
  bool is_elementwise() const override { return true; }

  void declare(const OptimizerSetup& setup) override {
    for (Parameter* parameter : setup.parameters) {
      slots_.push_back({parameter, &setup.state->like(*parameter, "exp_avg", at::kFloat),
                        &setup.state->like(*parameter, "exp_avg_sq", at::kFloat)});
    }
  }

  void update(const Update& update) override {
    sdk::AdamWUpdate op{.beta1 = betas_[0],
                        .beta2 = betas_[1],
                        .eps = eps_,
                        .learning_rate = update.learning_rate,
                        .gradient_multiplier = update.gradient_multiplier,
                        .count = update.count,
                        .skip = update.skip,
                        .eps_before_correction = is_modelzoo_,
                        .is_last_write = true};
    op.entries.reserve(slots_.size());
    for (const auto& [parameter, exp_avg, exp_avg_sq] : slots_) {
      op.entries.push_back({parameter, *exp_avg, *exp_avg_sq, decay_.of(*parameter)});
    }
    update.ops->run(op);
  }

 private:
  struct Slots {
    Parameter* parameter;
    const at::Tensor* exp_avg;
    const at::Tensor* exp_avg_sq;
  };

  bool is_modelzoo_;
  double learning_rate_;
  std::vector<double> betas_;
  double eps_;
  WeightDecay decay_;
  std::vector<Slots> slots_;
};

}  // namespace trainer::optimizers
