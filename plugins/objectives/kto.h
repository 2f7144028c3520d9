// KTO: raises the likelihood of desirable answers and lowers that of the others, relative to a
// reference model and to an estimate of how far the model has moved from it.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include "common.h"

namespace trainer::objectives {

class Kto final : public Objective {
 public:
  static void declare_options(Options& options) {
    declare_preference_beta(options);
    options
        .declare("desirable_weight", OptionType::real,
                 "The loss weight of answers whose label is true")
        .by_default(1.0)
        .at_least(0);
    options
        .declare("undesirable_weight", OptionType::real,
                 "The loss weight of answers whose label is false")
        .by_default(1.0)
        .at_least(0);
    declare_reference(options);
    declare_dropout_switch(options, true);
  }

  explicit Kto(Options& options) : options_(options), beta_(options.real("beta")) {}

  ObjectiveNeeds needs() const override {
    return {.records = RecordKind::labelled,
            .least_batch_size = 2,
            .disables_dropout = options_.boolean("disable_dropout"),
            .reference_option = reference_key,
            .headline = "kl"};
  }

  /// Each record's own sequence, and then its prompt with the answer of the record before.
  std::vector<TokenSequence> sequences_for_reference(std::span<const DataRecord> records,
                                                     int64_t sequence_length) const override {
    std::vector<TokenSequence> all;
    for (size_t index = 0; index < records.size(); ++index) {
      const TokenSequence& own = records[index].sequences.front();
      const DataRecord& before = records[(index + records.size() - 1) % records.size()];
      all.push_back(own);
      all.push_back(TokenSequence::of(own.prompt(), before.sequences.front().answer()));
      all.back().cut_to(sequence_length);
    }
    return all;
  }

  PreparedBatch prepare(std::span<const DataRecord> records, Preparation& host) override {
    std::vector<TokenSequence> both = sequences_for_reference(records, host.sequence_length());
    std::vector<TokenSequence> mismatched;
    std::vector<float> labels;
    for (size_t index = 0; index < records.size(); ++index) {
      mismatched.push_back(std::move(both[(2 * index) + 1]));
      labels.push_back(records[index].label ? 1 : 0);
    }
    const auto reference = host.reference_sums().view({-1, 2}).unbind(1);
    const at::Tensor kl =
        (host.log_probabilities(mismatched, 1).sum(1) - reference[1]).mean().clamp_min(0);

    PreparedBatch batch = Objective::prepare(records, host);
    batch.columns = {{"reference", reference[0]},
                     {"label", at::tensor(labels)},
                     {"kl", kl.expand_as(reference[0])}};
    batch.metrics["kl"] = {kl.item<double>() * batch.divisor, batch.divisor};
    return batch;
  }

  void add_loss(ObjectiveBatch& batch) const override {
    const at::Tensor rewards =
        beta_ * (batch.log_probabilities(1).sum(1) - batch.column("reference"));
    const at::Tensor gains = rewards - (beta_ * batch.column("kl"));
    const at::Tensor desirable = batch.column("label");
    batch.add_loss(options_.real("desirable_weight") * (desirable * (-gains).sigmoid()).sum());
    batch.add_loss(options_.real("undesirable_weight") * ((1 - desirable) * gains.sigmoid()).sum());
    add_mean(batch, "chosen_reward", rewards, desirable);
    add_mean(batch, "rejected_reward", rewards, 1 - desirable);
  }

 private:
  const Options& options_;
  double beta_;
};

}  // namespace trainer::objectives
