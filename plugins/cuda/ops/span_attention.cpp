// Attention for a span of the queries, on LibTorch's fused kernels.
#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "attention_dropout.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

// Where the documents begin, once each sequence is cut down to the tokens from `first` to `end`.
at::Tensor starts_within(const at::Tensor& starts, int64_t tokens, int64_t first, int64_t end) {
  const at::Tensor in_row = starts.remainder(tokens).clamp(first, end).sub(first);
  return in_row.add(starts.div(tokens, "floor"), end - first);
}

at::Tensor attend_in_documents(const Engine& engine, const sdk::SpanAttention& op) {
  const int64_t tokens = op.keys_values.size(1);
  const int64_t end = op.first_query + op.queries.size(1);
  return engine.documents({op.split_heads(op.queries.scalar_type()),
                           starts_within(op.segment_starts, tokens, op.first_query, end),
                           starts_within(op.segment_starts, tokens, 0, end), op.dropout.probability,
                           op.scale, op.joined.length});
}

at::Tensor attend(const Engine& engine, const sdk::SpanAttention& op) {
  // Given a maximum of one query, FlashAttention assumes that every document has exactly one.
  if (engine.has(Part::documents_in_spans) && op.queries.size(1) > 1 &&
      engine.takes_documents(op.queries.scalar_type(), op.head_dim, op.segment_starts)) {
    return attend_in_documents(engine, op);
  }
  const at::ScalarType dtype = op.queries.is_cpu() ? at::kFloat : op.queries.scalar_type();
  const auto [queries, keys, values] = op.split_heads(dtype);
  // Of the fused kernels, only this one lets the last query see the last key without a mask.
  if (engine.has_flash && flash_takes(dtype, op.head_dim) && !op.segments.defined()) {
    return std::get<0>(at::_scaled_dot_product_flash_attention(
        queries, keys, values, op.dropout.probability,
        /*is_causal=*/true, /*return_debug_mask=*/false, op.scale));
  }
  at::globalContext().setSDPUseCuDNN(false);
  const int64_t group = op.heads / op.kv_heads;
  return at::scaled_dot_product_attention(
      queries, keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1),
      op.hidden().logical_not(), op.dropout.probability, /*is_causal=*/false, op.scale);
}

std::optional<at::Tensor> span_attention(Engine& engine, const sdk::SpanAttention& op) {
  if (!engine.has(Part::library_attention) || !is_activation(op.queries)) {
    return std::nullopt;
  }
  if (op.dropout.active()) {
    if (drops_exactly(engine, op.keys_values, op.heads)) {
      return op.reference();
    }
    seed_library_dropout(engine, op.dropout, op.queries.device(), op.first_query);
  }
  return attend(engine, op).transpose(1, 2).contiguous().flatten(2).to(op.queries.scalar_type());
}

}  // namespace

void provide_span_attention(OpTable& ops, Engine& engine) {
  provide(ops, engine, span_attention, {sdk::JoinedSequences::dropout_feature});
}

}  // namespace trainer::cuda
