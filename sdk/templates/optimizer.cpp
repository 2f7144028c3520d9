// Gradient descent with an averaged gradient:  m = beta m + (1 - beta) g,  w = w - lr m
#include <vector>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/optimizer.h>

namespace {

using namespace trainer;

class MyPlugin final : public Optimizer {
 public:
  static void declare_options(Options& options) {
    options.declare("lr", OptionType::real, "The learning rate").by_default(0.1).at_least(0);
    options.declare("beta", OptionType::real, "The decay rate of the gradient average")
        .by_default(0.9)
        .at_least(0)
        .below(1);
  }

  explicit MyPlugin(Options& options) : rate_(options.real("lr")), beta_(options.real("beta")) {}

  double base_learning_rate() const override { return rate_; }
  // Each element is updated by itself, so a worker needs only its own shard.
  bool takes_shards() const override { return true; }

  // The host allocates, shards, saves and restores what is declared here.
  void declare(const OptimizerSetup& setup) override {
    for (Parameter* parameter : setup.parameters) {
      entries_.push_back({parameter, &setup.state->like(*parameter, "average", at::kFloat)});
    }
  }

  void update(const Update& update) override {
    for (const auto& [parameter, average] : entries_) {
      const at::Tensor gradient = parameter->gradient().mul(update.gradient_multiplier);
      average->lerp_(gradient, 1 - beta_);
      parameter->master().sub_(average->mul(update.learning_rate));
    }
  }

 private:
  struct Entry {
    Parameter* parameter;
    const at::Tensor* average;
  };

  double rate_;
  double beta_;
  std::vector<Entry> entries_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "Descent along an average of the gradients");
}
