// Attention for a span of the queries, on LibTorch's fused kernels.
#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "attention_dropout.h"
#include "attention_features.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

at::Tensor attend(const Engine& engine, const sdk::SpanAttention& op) {
  const sdk::Attention& whole = op.whole;
  const at::ScalarType given = op.queries.scalar_type();
  // The calls below would need a mask of all the scores for heads this wide.
  if (has_features(whole) || (whole.head_dim > 128 && !whole.dropout.active())) {
    return attend_with_features(engine, whole, op.split_heads(given), op.block());
  }
  // Given a maximum of one query, FlashAttention assumes that every document has exactly one.
  if (engine.has(Part::documents_in_spans) && op.queries.size(1) > 1 &&
      engine.takes_documents(given, whole.head_dim, whole.segment_starts)) {
    return engine.documents(
        documents_in(whole, op.split_heads(given), op.block(), whole.segment_starts));
  }
  const at::ScalarType dtype = op.queries.is_cpu() ? at::kFloat : given;
  const sdk::SplitHeads parts = op.split_heads(dtype);
  const auto& [queries, keys, values] = parts;
  // Of the fused kernels, only this one lets the last query see the last key without a mask.
  if (engine.has_flash && flash_takes(dtype, whole.head_dim) && !whole.segments.defined()) {
    return std::get<0>(at::_scaled_dot_product_flash_attention(
        queries, keys, values, whole.dropout.probability,
        /*is_causal=*/true, /*return_debug_mask=*/false, whole.scale));
  }
  at::globalContext().setSDPUseCuDNN(false);
  const int64_t group = whole.heads / whole.kv_heads;
  return at::scaled_dot_product_attention(
      queries, keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1),
      whole.hidden(parts, op.block()).logical_not(), whole.dropout.probability,
      /*is_causal=*/false, whole.scale);
}

std::optional<at::Tensor> span_attention(Engine& engine, const sdk::SpanAttention& op) {
  if (!engine.has(Part::library_attention) || !is_activation(op.queries)) {
    return std::nullopt;
  }
  if (op.whole.dropout.active() && !has_features(op.whole)) {
    if (drops_exactly(engine, op.keys_values, op.whole.heads)) {
      return op.reference();
    }
    seed_library_dropout(engine, op.whole.dropout, op.queries.device(), op.first_query);
  }
  return sdk::merge_heads(attend(engine, op), op.queries.scalar_type());
}

}  // namespace

void provide_span_attention(OpTable& ops, Engine& engine) {
  provide(ops, engine, span_attention, attention_features({sdk::JoinedSequences::dropout_feature}));
}

}  // namespace trainer::cuda
