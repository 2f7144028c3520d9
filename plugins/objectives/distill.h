// Distillation: at each of the data's targets, draws the model's distribution to a teacher's.
#pragma once

#include "common.h"

namespace trainer::objectives {

class Distill final : public Objective {
 public:
  static void declare_options(Options& options) {
    // The host compares its weights with those that the run recorded, so it may move.
    options.declare("teacher", OptionType::path, "The teacher model: a folder, a run or a Hub name")
        .per_host()
        .on_resume(OnResume::harmless);
    options.declare("teacher_dtype", OptionType::choice, "The dtype of the teacher's weights")
        .words({"fp32", "bf16", "fp16", "int8", "nf4"})
        .by_default_from("the type that it is quantized to, or else precision.dtype")
        .on_resume(OnResume::guarded);
    options
        .declare("beta", OptionType::real,
                 "Interpolates the loss: 0 is the forward KL, 1 the reverse KL, and between them "
                 "the generalized Jensen-Shannon divergence")
        .by_default(0.0)
        .at_least(0)
        .at_most(1);
    options.declare("temperature", OptionType::real, "Divides the logits of both models")
        .by_default(1.0)
        .at_least(0.01);
    options
        .declare("label_share", OptionType::real,
                 "The fraction of the loss that is the cross-entropy on the data's own tokens")
        .by_default(0.0)
        .at_least(0)
        .below(1);
    declare_dropout_switch(options, true);
  }

  explicit Distill(Options& options)
      : kind_{options.real("beta"), options.real("temperature")},
        label_share_(options.real("label_share")),
        disables_dropout_(options.boolean("disable_dropout")) {}

  ObjectiveNeeds needs() const override {
    return {.disables_dropout = disables_dropout_,
            .teacher_option = "teacher",
            .teacher_dtype_option = "teacher_dtype"};
  }

  void add_loss(ObjectiveBatch& batch) const override {
    batch.add_divergence(kind_, 1 - label_share_);
    if (label_share_ > 0) {
      const at::Tensor weights = batch.weights();
      const at::Tensor cross_entropy = batch.log_probabilities(1).mul(weights).sum().neg();
      batch.add_loss(cross_entropy.mul(label_share_));
      batch.add_metric("cross_entropy", cross_entropy, weights.sum());
    }
  }

 private:
  DivergenceKind kind_;
  double label_share_;
  bool disables_dropout_;
};

}  // namespace trainer::objectives
