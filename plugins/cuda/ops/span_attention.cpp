// Attention for a span of the queries, on LibTorch's fused kernels.
#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "attention_dropout.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

at::Tensor attend(const Engine& engine, const sdk::SpanAttention& op) {
  const at::ScalarType dtype = op.queries.is_cpu() ? at::kFloat : op.queries.scalar_type();
  const auto [queries, keys, values] = op.split_heads(dtype);
  // Of the fused kernels, only this one lets the last query see the last key without a mask.
  if (engine.has_flash && dtype != at::kFloat && op.head_dim % 8 == 0 && op.head_dim <= 128 &&
      !op.segments.defined()) {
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
  provide(ops, engine, span_attention);
}

}  // namespace trainer::cuda
