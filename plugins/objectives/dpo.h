// DPO: raises the likelihood of each chosen answer against that of the rejected one, both relative
// to a reference model.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>

#include "common.h"

namespace trainer::objectives {

class Dpo final : public Objective {
 public:
  static void declare_options(Options& options) {
    declare_preference_beta(options);
    options
        .declare("loss_type", OptionType::choice,
                 "The loss: sigmoid is standard DPO, ipo is IPO, and robust is robust DPO")
        .words({"sigmoid", "ipo", "robust"})
        .by_default("sigmoid");
    options
        .declare("label_smoothing", OptionType::real,
                 "The fraction of the pairs whose preference is assumed to be flipped")
        .by_default(0.0)
        .at_least(0)
        .below(0.5);
    options
        .declare("sft_weight", OptionType::real,
                 "The weight of an added cross-entropy (SFT) loss on the chosen answers")
        .by_default(0.0)
        .at_least(0);
    declare_reference(options);
    declare_dropout_switch(options, true);
  }

  explicit Dpo(Options& options)
      : options_(options),
        beta_(options.real("beta")),
        smoothing_(options.real("label_smoothing")),
        sft_weight_(options.real("sft_weight")) {
    if (smoothing_ > 0 && options.is("loss_type", "ipo")) {
      options.refuse("label_smoothing", "the loss ipo has none; leave it out");
    }
  }

  ObjectiveNeeds needs() const override {
    return {.records = RecordKind::pairs,
            .together = 2,
            .disables_dropout = options_.boolean("disable_dropout"),
            .reference_option = reference_key,
            .headline = "reward_accuracy"};
  }

  PreparedBatch prepare(std::span<const DataRecord> records, Preparation& host) override {
    PreparedBatch batch = Objective::prepare(records, host);
    const at::Tensor reference = batch.columns["reference"] = host.reference_sums();
    // The supervised term is a mean over the chosen tokens of the whole batch.
    double chosen_tokens = 0;
    for (const DataRecord& record : records) {
      chosen_tokens += static_cast<double>(record.sequences.front().answer().size());
    }
    batch.columns["sft_factor"] = reference.new_full(
        reference.sizes(), sft_weight_ * batch.divisor / std::max(1.0, chosen_tokens));
    return batch;
  }

  void add_loss(ObjectiveBatch& batch) const override {
    const auto in_pairs = [](const at::Tensor& of_sequences) {
      return of_sequences.view({-1, 2}).unbind(1);
    };
    const at::Tensor sums = batch.log_probabilities(1).sum(1);
    const at::Tensor log_ratios = sums - batch.column("reference");
    const auto rewards = in_pairs(beta_ * log_ratios);
    const at::Tensor margins = rewards[0] - rewards[1];
    if (options_.is("loss_type", "ipo")) {
      const auto means = in_pairs(log_ratios / batch.weights().sum(1).clamp_min(1));
      batch.add_loss((means[0] - means[1] - (1 / (2 * beta_))).square().sum());
    } else {
      const at::Tensor as_labelled = -(1 - smoothing_) * at::log_sigmoid(margins).sum();
      const at::Tensor as_flipped = -smoothing_ * at::log_sigmoid(-margins).sum();
      batch.add_loss(options_.is("loss_type", "robust")
                         ? (as_labelled - as_flipped) / (1 - (2 * smoothing_))
                         : as_labelled + as_flipped);
    }
    if (sft_weight_ > 0) {
      batch.add_loss(-in_pairs(sums * batch.column("sft_factor"))[0].sum());
    }
    add_mean(batch, "reward_accuracy", margins > 0);
    add_mean(batch, "reward_margin", margins);
    add_mean(batch, "chosen_reward", rewards[0]);
    add_mean(batch, "rejected_reward", rewards[1]);
  }

 private:
  const Options& options_;
  double beta_;
  double smoothing_;
  double sft_weight_;
};

}  // namespace trainer::objectives
