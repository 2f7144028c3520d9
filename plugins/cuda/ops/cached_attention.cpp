// Attention with a KV cache, on LibTorch's fused kernels.
#include <ATen/Context.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "attention_features.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

std::optional<at::Tensor> cached_attention(Engine& engine, const sdk::CachedAttention& op) {
  const at::Tensor& qkv = op.fresh.qkv;
  const bool changes_scores = op.fresh.softcap != 0 || op.fresh.sinks.defined();
  if (!engine.has(Part::cached_attention) || !is_activation(qkv) ||
      (op.lengths.defined() && (changes_scores || qkv.size(1) > 1))) {
    return std::nullopt;
  }
  const sdk::SplitHeads parts = op.store();
  const auto& [queries, keys, values] = parts;
  const int64_t tokens = qkv.size(1);
  // One token sees all the keys that it is given, so a window alone needs no other kernel.
  if (changes_scores || (op.fresh.window > 0 && tokens > 1)) {
    return sdk::merge_heads(attend_in_tiles(op.fresh, parts, op.block()), qkv.scalar_type());
  }
  // A group's query heads are treated as more queries of one head, so the KV cache is read once.
  const at::Tensor grouped = queries.reshape({qkv.size(0), op.fresh.kv_heads, -1, keys.size(3)});
  std::optional<at::Tensor> seen;
  if (op.lengths.defined()) {
    seen = op.fresh.hidden(parts, op.block()).logical_not();
  } else if (tokens > 1) {
    seen = qkv.new_ones({tokens, keys.size(2)}, at::kBool)
               .tril(op.earlier)
               .repeat({op.fresh.heads / op.fresh.kv_heads, 1});
  }
  const at::ScalarType dtype = qkv.is_cpu() ? at::kFloat : qkv.scalar_type();
  at::globalContext().setSDPUseCuDNN(false);
  const at::Tensor mixed =
      at::scaled_dot_product_attention(grouped.to(dtype), keys.to(dtype), values.to(dtype), seen, 0,
                                       /*is_causal=*/false, op.fresh.scale);
  return sdk::merge_heads(mixed.reshape(queries.sizes()), qkv.scalar_type());
}

}  // namespace

void provide_cached_attention(OpTable& ops, Engine& engine) {
  OpFeatures features = attention_features();
  features.push_back(sdk::CachedAttention::uneven_feature);
  provide(ops, engine, cached_attention, features);
}

}  // namespace trainer::cuda
