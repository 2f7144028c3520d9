#include "attention_features.h"

#include <ATen/ops/arange.h>

#include "tensors.h"

namespace trainer::cuda {
namespace {

bool flash_serves(const Engine& engine, const sdk::Attention& op, const at::Tensor& queries) {
  // On some GPUs, FlashAttention's backward pass takes no head between 193 and 224 channels.
  const bool takes_heads = flash_takes(queries.scalar_type(), op.head_dim) ||
                           (queries.scalar_type() != at::kFloat && op.head_dim == 256);
  // Given a maximum of one query, FlashAttention assumes that every document has exactly one.
  return engine.has(op.sinks.defined() ? Part::flash_sinks : Part::flash_windows) &&
         (op.sinks.defined() ? engine.flash_passes.forward != nullptr
                             : engine.documents != nullptr) &&
         takes_heads && op.softcap == 0 && !op.dropout.active() && queries.size(2) > 1 &&
         op.joined.length != 1 && (!op.segments.defined() || is_dense(op.segment_starts, at::kInt));
}

// A sink only adds to the softmax's denominator. So the output shrinks by sigmoid(log_sum - sink),
// and the backward pass is the usual one, given that output and the larger denominator.
at::Tensor attend_with_sinks(const FlashPasses& flash, Documents documents,
                             const at::Tensor& sinks) {
  const sdk::SplitHeads parts = documents.parts;
  for (at::Tensor& part : documents.parts) {
    part = part.tensor_data();
  }
  // A copy, since a sharded parameter is freed before the backward pass.
  const at::Tensor scores = sinks.tensor_data().clone().unsqueeze(1);
  FlashPasses::Output output = flash.forward(documents);
  const at::Tensor log_sums = output.log_sums.logaddexp(scores);
  output.mixed.mul_(output.log_sums.sub(log_sums).exp().unsqueeze(3));
  output.log_sums = log_sums;
  at::Tensor mixed = output.mixed.tensor_data();
  if (sdk::needs_backward({parts[0], parts[1], parts[2], sinks}, {})) {
    sdk::attach_backward(
        {parts[0], parts[1], parts[2], sinks}, {mixed},
        [backward = flash.backward, documents, output, scores](const Tensors& gradients) {
          const auto [queries, keys, values] = backward(documents, output, gradients[0]);
          const at::Tensor along = gradients[0].to(at::kFloat).mul(output.mixed).sum(3);
          return Tensors{
              queries, keys, values,
              scores.sub(output.log_sums).exp().mul(along).sum(at::IntArrayRef{0, 2}).neg()};
        });
  }
  return mixed;
}

}  // namespace

at::Tensor attend_with_features(const Engine& engine, const sdk::Attention& op,
                                const sdk::SplitHeads& parts, const sdk::ScoreBlock& block) {
  if (!flash_serves(engine, op, parts[0])) {
    return attend_in_tiles(op, parts, block);
  }
  const at::Tensor starts =
      op.segments.defined()
          ? op.segment_starts
          : at::arange(parts[0].size(0) + 1, parts[0].options().dtype(at::kInt)).mul(block.tokens);
  const Documents documents = documents_in(op, parts, block, starts);
  return op.sinks.defined() ? attend_with_sinks(engine.flash_passes, documents, op.sinks)
                            : engine.documents(documents);
}

}  // namespace trainer::cuda
