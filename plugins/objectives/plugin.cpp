#include <trainer/api/plugin.h>

#include "distill.h"
#include "dpo.h"
#include "grpo.h"
#include "kto.h"

namespace trainer::objectives {
namespace {

class NextToken final : public Objective {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit NextToken(Options& /*options*/) {}

  ObjectiveNeeds needs() const override { return {.is_models_loss = true}; }
  // The host leaves this to the model's fused head.
  void add_loss(ObjectiveBatch& batch) const override {
    batch.add_loss(batch.log_probabilities(1).mul(batch.weights()).sum().neg());
  }
};

}  // namespace
}  // namespace trainer::objectives

TRAINER_PLUGIN(registry) {
  namespace objectives = trainer::objectives;
  registry.add<objectives::NextToken>("next_token",
                                      "Cross-entropy: pretraining and supervised fine-tuning");
  registry.add<objectives::Dpo>("dpo", "Direct preference optimization, on pairs of answers");
  registry.add<objectives::Kto>("kto",
                                "Kahneman-Tversky optimization, on answers labelled good or bad");
  registry.add<objectives::Distill>("distill", "Knowledge distillation from a frozen teacher");
  registry.add<objectives::Grpo>(
      "grpo", "Group relative policy optimization: reinforcement learning from rewards");
}
