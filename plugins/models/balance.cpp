#include "balance.h"

#include <ATen/ops/cat.h>
#include <c10/core/GradMode.h>

#include <trainer/sdk/layers/split.h>

#include "hidden_loss.h"

namespace trainer::models {
namespace {

/// bool [sequences, the batch's rows], where the rows are parts of sequences. A key tells them
/// apart. Joined sequences are listed by their documents, of which only the first has rows here.
at::Tensor rows_of_sequences(const Batch& batch) {
  const RowCut& cut = *batch.cut;
  if (!cut.is_joined()) {
    return cut.row_keys.unsqueeze(1).eq(batch.row_keys);
  }
  const int64_t tokens = cut.offsets.size(0);
  const at::Tensor starts = cut.segment_starts.slice(0, 0, -1).to(at::kLong);
  const at::Tensor within = starts.clamp_max(tokens - 1);
  const at::Tensor is_first =
      starts.lt(tokens).logical_and(cut.offsets.index_select(0, within).eq(0));
  return cut.row_keys.index_select(0, within)
      .unsqueeze(1)
      .eq(batch.row_keys)
      .logical_and(is_first.unsqueeze(1));
}

}  // namespace

at::Tensor usage_of(const RouterChoice& choice, const Balancing& balancing, const Batch& batch) {
  const c10::AutoGradMode with_graph(c10::GradMode::is_enabled() && balancing.trains());
  const auto by_row = [weights = batch.weights.unsqueeze(2)](const at::Tensor& of_tokens) {
    return of_tokens.mul(weights).sum(1);
  };
  const at::Tensor visits =
      choice.logits.new_zeros(choice.logits.sizes()).scatter_(2, choice.chosen, 1);
  const at::Tensor z_losses = balancing.z_loss_weight > 0
                                  ? by_row(choice.logits.logsumexp(2, /*keepdim=*/true).square())
                                  : visits.new_zeros({visits.size(0), 1});
  const at::Tensor sums = at::cat({by_row(visits), by_row(choice.probabilities), z_losses}, 1);
  return (batch.cut ? rows_of_sequences(batch).to(at::kFloat).mm(sums) : sums).unsqueeze(1);
}

at::Tensor with_balancing(const at::Tensor& loss, const at::Tensor& usage,
                          const DecoderConfig& config, const Pass& pass) {
  const int64_t experts = config.mixture.experts;
  const auto active = static_cast<double>(config.mixture.active);
  const Balancing& balancing = config.balancing;
  const RowCut* cut = pass.batch->cut.get();
  // Each worker that has spans of these sequences gets their whole losses, and reports a share.
  const at::Tensor whole = cut != nullptr ? sdk::sum_parts(usage.clone(), *cut->workers) : usage;
  const double share = cut != nullptr ? 1.0 / cut->workers->size() : 1;

  const at::Tensor visits = whole.narrow(2, 0, experts).detach();
  const at::Tensor targets = visits.sum(2, /*keepdim=*/true).div(active);
  const at::Tensor fractions = visits.div(targets.clamp_min(1e-30));
  const at::Tensor aux_loss =
      (balancing.pools_layers ? fractions.mean(1, /*keepdim=*/true) : fractions)
          .mul(whole.narrow(2, experts, experts))
          .mean(1)
          .sum()
          .mul(experts);
  pass.add_metric("aux_loss", aux_loss.mul(share));
  pass.add_metric("max_expert_load",
                  visits.sum(0).flatten().mul(share * static_cast<double>(experts) / active));
  if (!balancing.trains()) {
    return loss;
  }
  const at::Tensor extra =
      aux_loss.mul(balancing.aux_loss_weight)
          .add(whole.select(2, 2 * experts).mean(1).sum(), balancing.z_loss_weight);
  return with_hidden_loss(loss, extra, pass.loss_gradient);
}

}  // namespace trainer::models
