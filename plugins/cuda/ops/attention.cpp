// o = softmax(scale q kᵀ + mask) v, on LibTorch's fused kernels.
#include <ATen/Context.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "attention_dropout.h"
#include "attention_features.h"
#include "heads.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

// [B, heads, T, D] as [B, T, heads * head_dim]. cuDNN's backward pass is silently wrong if
// its gradient's strides differ from call to call, so it always gets those of the output.
at::Tensor merge(const at::Tensor& mixed) {
  at::Tensor merged = mixed.tensor_data().transpose(1, 2).contiguous().flatten(2).tensor_data();
  if (sdk::needs_backward({mixed}, {})) {
    sdk::attach_backward(
        {mixed}, {merged},
        [sizes = mixed.sizes().vec(), strides = mixed.strides().vec()](const Tensors& gradients) {
          const at::Tensor view = dense(gradients[0]).unflatten(2, {sizes[1], -1}).transpose(1, 2);
          return Tensors{view.strides() == strides
                             ? view
                             : view.new_empty_strided(sizes, strides).copy_(view)};
        });
  }
  return merged;
}

// The general call picks a kernel that supports the type; cuDNN by name gives NaN for fp32.
at::Tensor attend(Engine& engine, sdk::SplitHeads parts, const sdk::Attention& op) {
  const bool packed = op.segments.defined();
  const sdk::ScoreBlock block{op.qkv.size(1)};
  const auto in_documents = [&](DocumentKernel kernel) {
    return kernel(documents_in(op, parts, block, op.segment_starts));
  };
  if (packed && engine.takes_documents(op.qkv.scalar_type(), op.head_dim, op.segment_starts)) {
    return in_documents(engine.documents);
  }
  if (op.qkv.is_cpu()) {
    // The same arithmetic, at a speed that tests can afford on any processor.
    parts = {parts[0].to(at::kFloat), parts[1].to(at::kFloat), parts[2].to(at::kFloat)};
  }
  // Where FlashAttention cannot run, as before sm_80, the only fused kernel knows no groups, and
  // LibTorch would store all the scores.
  const bool takes_groups =
      engine.has_flash && flash_takes(op.qkv.scalar_type(), op.head_dim) && !packed;
  if (op.heads != op.kv_heads && !takes_groups) {
    parts[1] = parts[1].repeat_interleave(op.heads / op.kv_heads, 1);
    parts[2] = parts[2].repeat_interleave(op.heads / op.kv_heads, 1);
  }
  // The start-up check cannot try the library's own dropout, so that goes by the mask.
  if (packed && engine.has(Part::documents_without_flash) && !op.dropout.active() &&
      op.head_dim % 8 == 0 && is_dense(op.segment_starts, at::kInt)) {
    return in_documents(engine.documents_without_flash).to(op.qkv.scalar_type());
  }
  engine.cudnn_tokens = engine.cudnn_tokens.value_or(op.qkv.size(1));
  at::globalContext().setSDPUseCuDNN(engine.may_use_cudnn && !packed &&
                                     engine.cudnn_tokens == op.qkv.size(1));
  return at::scaled_dot_product_attention(
             parts[0], parts[1], parts[2],
             packed ? std::optional(op.hidden(parts, block).logical_not()) : std::nullopt,
             op.dropout.probability, /*is_causal=*/!packed, op.scale,
             /*enable_gqa=*/parts[1].size(1) != op.heads)
      .to(op.qkv.scalar_type());
}

std::optional<at::Tensor> attention(Engine& engine, const sdk::Attention& op) {
  const auto can_rotate = [&] {
    return is_activation(op.rotary) && is_dense(op.rotary, at::kFloat) &&
           op.rotary.size(1) % 2 == 0 && op.rotary.size(1) <= op.head_dim &&
           is_dense(op.positions, at::kLong, sdk::token_sizes(op.qkv));
  };
  if (!engine.has(Part::library_attention) || !is_activation(op.qkv) || op.qkv.dim() != 3 ||
      (op.rotary.defined() && !can_rotate())) {
    return std::nullopt;
  }
  if (has_features(op)) {
    return merge(attend_with_features(engine, op, split_heads(engine, op), {op.qkv.size(1)}));
  }
  if (op.dropout.active()) {
    if (drops_exactly(engine, op.qkv, op.heads)) {
      if (op.joined.drops(op.dropout)) {
        return op.reference();
      }
      const auto drop = [&](const at::Tensor& probabilities) {
        return engine.ops->run(sdk::Dropout{probabilities, op.dropout});
      };
      return sdk::merge_heads(op.mix(op.split_heads(at::kFloat), {op.qkv.size(1)}, drop),
                              op.qkv.scalar_type());
    }
    seed_library_dropout(engine, op.dropout, op.qkv.device());
  }
  return merge(attend(engine, split_heads(engine, op), op));
}

}  // namespace

void provide_attention(OpTable& ops, Engine& engine) {
  provide(ops, engine, attention,
          attention_features({sdk::JoinedSequences::dropout_feature, sdk::HeadNorms::feature,
                              sdk::weight_offset_feature}));
}

}  // namespace trainer::cuda
