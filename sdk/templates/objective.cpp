// The focal loss: a cross-entropy in which the tokens that the model knows well count for less.
#include <ATen/TensorOperators.h>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/objective.h>

namespace {

using namespace trainer;

class MyPlugin final : public Objective {
 public:
  static void declare_options(Options& options) {
    options
        .declare("gamma", OptionType::real,
                 "The focusing exponent; the higher, the less the easy tokens count")
        .by_default(2.0)
        .at_least(1);
  }

  explicit MyPlugin(Options& options) : gamma_(options.real("gamma")) {}

  // By default it gets the data's ordinary sequences. It could ask for pairs, for prompts to
  // sample from, for a reference model or for a teacher.
  ObjectiveNeeds needs() const override { return {.headline = "cross_entropy"}; }

  // It adds sums and the host divides them, so gradient accumulation and workers change nothing.
  void add_loss(ObjectiveBatch& batch) const override {
    const at::Tensor log_probabilities = batch.log_probabilities(/*temperature=*/1);
    const at::Tensor weights = batch.weights();
    const at::Tensor losses = -log_probabilities * weights;
    batch.add_loss(((1 - log_probabilities.exp()).clamp_min(0).pow(gamma_) * losses).sum());
    batch.add_metric("cross_entropy", losses.sum(), weights.sum());
  }

 private:
  double gamma_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "A cross-entropy that stresses the hard tokens");
}
