#pragma once

#include <vector>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/optimizer.h>
#include <trainer/sdk/ops/ops.h>

#include "weight_decay.h"

namespace trainer::optimizers {

/// Model Zoo's rule: decay is added to the gradient, and dampening applies from the first update.
class Sgd final : public Optimizer, public Replayable {
 public:
  static void declare_options(Options& options) {
    options.declare("lr", OptionType::real, "The peak learning rate").by_default(1e-3).at_least(0);
    options.declare("momentum", OptionType::real, "How much of the last direction carries over")
        .by_default(0.0)
        .at_least(0);
    options.declare("dampening", OptionType::real, "The share of a gradient that momentum ignores")
        .by_default(0.0)
        .at_least(0)
        .at_most(1);
    options.declare("nesterov", OptionType::boolean, "Look one step ahead along the momentum")
        .by_default(false);
    WeightDecay::declare_options(options, "0");
  }

  explicit Sgd(Options& options)
      : learning_rate_(options.real("lr")),
        momentum_(options.real("momentum")),
        dampening_(options.real("dampening")),
        nesterov_(options.boolean("nesterov")),
        decay_(options, 0) {
    if (nesterov_ && (momentum_ == 0 || dampening_ != 0)) {
      options.refuse("nesterov", "it needs a momentum above 0 and no dampening");
    }
    if (momentum_ == 0 && dampening_ != 0) {
      options.refuse("dampening", "it needs a momentum above 0");
    }
  }

  void* query(std::string_view asked) noexcept override {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }

  double base_learning_rate() const override { return learning_rate_; }
  bool is_elementwise() const override { return true; }

  void declare(const OptimizerSetup& setup) override {
    for (Parameter* parameter : setup.parameters) {
      slots_.push_back(
          {parameter, momentum_ == 0
                          ? nullptr
                          : &setup.state->like(*parameter, "momentum_buffer", at::kFloat)});
    }
  }

  void update(const Update& update) override {
    for (const auto& [parameter, buffer] : slots_) {
      at::Tensor direction = parameter->gradient().mul(update.gradient_multiplier);
      direction.add_(parameter->master(), decay_.of(*parameter));
      if (buffer != nullptr) {
        const at::Tensor moment = buffer->mul(momentum_).add_(direction, 1 - dampening_);
        sdk::store_unless(update.skip, *buffer, moment);
        direction = nesterov_ ? direction.add_(moment, momentum_) : moment;
      }
      const at::Tensor& master = parameter->master();
      sdk::store_unless(update.skip, master, master.addcmul(direction, update.learning_rate, -1));
    }
  }

 private:
  struct Slots {
    Parameter* parameter;
    const at::Tensor* momentum_buffer;
  };

  double learning_rate_;
  double momentum_;
  double dampening_;
  bool nesterov_;
  WeightDecay decay_;
  std::vector<Slots> slots_;
};

}  // namespace trainer::optimizers
