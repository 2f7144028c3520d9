#pragma once

#include <utility>
#include <vector>

#include <trainer/api/options.h>
#include <trainer/api/tensor/optimizer.h>

namespace trainer::probes {

/// Steps along each tensor's momentum, scaled by that tensor's norm, which a shard would get wrong.
class WholeOptimizer final : public Optimizer {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit WholeOptimizer(Options& /*options*/) {}

  double base_learning_rate() const override { return 0.1; }
  bool takes_shards() const override { return false; }

  void declare(const OptimizerSetup& setup) override {
    for (Parameter* parameter : setup.parameters) {
      momenta_.emplace_back(parameter, &setup.state->like(*parameter, "momentum", at::kFloat));
    }
    count_ = &setup.state->replicated({"count"}, {}, at::kLong);
  }

  void update(const Update& update) override {
    count_->add_(1);
    for (const auto& [parameter, momentum] : momenta_) {
      momentum->mul_(0.5).add_(parameter->gradient());
      parameter->master().sub_(momentum->mul(update.learning_rate).div(momentum->norm().add(0.01)));
    }
  }

 private:
  std::vector<std::pair<Parameter*, const at::Tensor*>> momenta_;
  const at::Tensor* count_ = nullptr;
};

}  // namespace trainer::probes
