// As a backend's fused head, this takes a chunk of tokens at a time, and both gradients at once.
#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/split.h>
#include <trainer/sdk/ops/fused.h>

namespace trainer::sdk {
namespace {

/// What a worker tells the others of each token.
enum Statistic { largest_logit, exponential_sum, target_logit, predicts_target };

/// The same on every worker, though their parts may differ.
int64_t tokens_per_chunk(const LinearCrossEntropy& op, const Group& workers) {
  const bool is_on_cpu = op.input.is_cpu();
  const int64_t most_logits = int64_t{1} << (is_on_cpu ? 23U : 28U);
  return std::max<int64_t>(is_on_cpu ? 512 : 2048,
                           most_logits * workers.size() / op.weight->shape().front());
}

/// Of one chunk of tokens, over the whole vocabulary.
class Softmax {
 public:
  /// Overwrites fp32 `logits`. `targets` count from this worker's first row, and may lie outside.
  Softmax(const at::Tensor& logits, const at::Tensor& targets, Group& workers)
      : columns_(targets.clamp(0, logits.size(1) - 1).unsqueeze(1)),
        has_target_(columns_.squeeze(1).eq(targets)),
        exponentials_(logits.to(at::kFloat)) {
    const auto [largest, where] = exponentials_.max(1);
    const at::Tensor of_targets = exponentials_.gather(1, columns_).squeeze(1) * has_target_;
    exponentials_.sub_(largest.unsqueeze(1)).exp_();
    const at::Tensor mine =
        at::stack({largest, exponentials_.sum(1), of_targets, where.eq(targets).to(at::kFloat)});
    const at::Tensor all = mine.new_empty({workers.size(), mine.size(0), mine.size(1)});
    workers.begin_gather(mine, all)();
    statistics_ = all.transpose(0, 1);

    const at::Tensor top = statistics_[largest_logit].amax(0);
    const at::Tensor shrunk = (statistics_[largest_logit] - top).exp();
    log_sums_ = (statistics_[exponential_sum] * shrunk).sum(0).log() + top;
    to_probabilities_ = (largest - log_sums_).exp();
  }

  at::Tensor losses() const { return log_sums_ - statistics_[target_logit].sum(0); }

  at::Tensor correct() const {
    return statistics_[predicts_target]
        .gather(0, statistics_[largest_logit].argmax(0, /*keepdim=*/true))
        .squeeze(0);
  }

  /// Of this worker's logits, under these of the losses. Call it once.
  at::Tensor gradient(const at::Tensor& loss_gradients) const {
    exponentials_.mul_((to_probabilities_ * loss_gradients).unsqueeze(1));
    return exponentials_.scatter_(
        1, columns_,
        exponentials_.gather(1, columns_) - (loss_gradients * has_target_).unsqueeze(1));
  }

 private:
  at::Tensor columns_;
  at::Tensor has_target_;
  at::Tensor exponentials_;
  /// [Statistic, workers, tokens]
  at::Tensor statistics_;
  at::Tensor log_sums_;
  at::Tensor to_probabilities_;
};

}  // namespace

LinearCrossEntropy::Result split_cross_entropy(const LinearCrossEntropy& op, const OpTable& ops,
                                               Group& workers) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const std::vector<LowRank> products = products_of(op);
  const bool differentiates = any_needs_backward(products);
  const std::vector<at::Tensor> input_gradients = empty_input_gradients(products);
  const at::Tensor targets = op.targets.flatten() - op.weight->part().start[0];
  const at::Tensor zero = at::zeros({}, op.target_weights.options());
  LinearCrossEntropy::Result sums{op.by_token ? zero.new_empty(targets.sizes()) : zero.clone(),
                                  op.count_correct ? zero : at::Tensor()};
  const int64_t length = tokens_per_chunk(op, workers);
  for (int64_t first = 0; first < targets.size(0); first += length) {
    const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + length); };
    const at::Tensor weights = part(op.target_weights.flatten());
    std::vector<LowRank> chunks = products;
    for (size_t index = 0; index < chunks.size(); ++index) {
      at::Tensor& input = chunks[index].features;
      input = part(input.tensor_data().flatten(0, -2)).variable_data();
      input.requires_grad_(input_gradients[index].defined());
    }
    const at::Tensor logits =
        soft_cap(ops.run(Linear{.input = chunks[0].features,
                                .weight = op.weight,
                                .addends = {chunks.begin() + 1, chunks.end()}}),
                 op.softcap);
    const Softmax softmax(logits.variable_data(), part(targets), workers);
    const at::Tensor losses = softmax.losses() * weights;
    op.by_token ? part(sums.loss).copy_(losses) : sums.loss.add_(losses.sum());
    if (op.count_correct) {
      sums.correct.add_((softmax.correct() * weights).sum());
    }
    if (differentiates) {
      logits.backward(softmax.gradient(weights * op.loss_gradient).to(logits.scalar_type()));
    }
    for (size_t index = 0; index < chunks.size(); ++index) {
      if (input_gradients[index].defined()) {
        part(input_gradients[index].flatten(0, -2)).copy_(chunks[index].features.grad());
      }
    }
  }
  if (differentiates) {
    attach_promised_gradients(op, sums.loss, input_gradients);
  }
  return sums;
}

}  // namespace trainer::sdk
