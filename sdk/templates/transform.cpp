// Lookahead: every few steps a slow copy of the weights moves towards them, and they restart from
// it.
#include <vector>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/transform.h>

namespace {

using namespace trainer;

class MyPlugin final : public Transform {
 public:
  static void declare_options(Options& options) {
    options.declare("every", OptionType::integer, "The steps between two restarts")
        .by_default(5)
        .at_least(1);
    options.declare("share", OptionType::real, "How far the slow weights move")
        .by_default(0.5)
        .above(0)
        .at_most(1);
  }

  explicit MyPlugin(Options& options)
      : every_(options.integer("every")), share_(options.real("share")) {}

  // The host allocates, shards, saves and restores what is declared here.
  void declare(const TransformSetup& setup) override {
    for (Parameter* parameter : setup.graph->parameters()) {
      if (parameter->trainable()) {
        entries_.push_back({parameter, &setup.state->like(*parameter, "slow", at::kFloat)});
      }
    }
  }

  void start(const TransformStep& /*step*/, bool restored) override {
    // Another stage of a pipeline may have the parameter.
    std::erase_if(entries_, [](const Entry& entry) { return !entry.parameter->is_here(); });
    if (!restored) {
      for (const auto& [parameter, slow] : entries_) {
        slow->copy_(parameter->master());
      }
    }
  }

  void transform_weights(const TransformStep& step) override {
    if (step.step % every_ != 0) {
      return;
    }
    for (const auto& [parameter, slow] : entries_) {
      parameter->master().copy_(slow->lerp_(parameter->master(), share_));
      parameter->mark_written();
    }
  }

 private:
  struct Entry {
    Parameter* parameter;
    const at::Tensor* slow;
  };

  int64_t every_;
  double share_;
  std::vector<Entry> entries_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "Restarts the weights from a slow copy");
}
