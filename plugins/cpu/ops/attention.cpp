#include "tensors.h"

namespace trainer::cpu {
namespace {

// For each token, where its run of equal segment ids begins.
at::Tensor starts_of_runs(const at::Tensor& segments) {
  at::Tensor starts = at::empty(segments.sizes(), at::kInt);
  const auto ids = segments.accessor<int64_t, 2>();
  auto start = starts.accessor<int32_t, 2>();
  for (int64_t row = 0; row < ids.size(0); ++row) {
    for (int32_t token = 0; token < ids.size(1); ++token) {
      const bool continues = token > 0 && ids[row][token] == ids[row][token - 1];
      start[row][token] = continues ? start[row][token - 1] : token;
    }
  }
  return starts;
}

bool can_attend(const sdk::Attention& op) {
  if (!is_activation(op.qkv) || op.qkv.dim() != 3 || op.kv_heads < 1 || op.heads < 1 ||
      op.heads % op.kv_heads != 0 ||
      op.qkv.size(2) != (op.heads + (2 * op.kv_heads)) * op.head_dim) {
    return false;
  }
  const bool can_rotate =
      !op.rotary.defined() ||
      (op.head_dim % 2 == 0 && is_dense(op.rotary, at::kFloat, {op.rotary.size(0), op.head_dim}) &&
       is_dense(op.positions, at::kLong, token_sizes(op.qkv)));
  return can_rotate && fits(op.dropout, op.qkv) &&
         (!op.segments.defined() || is_dense(op.segments, at::kLong, token_sizes(op.qkv)));
}

std::optional<at::Tensor> attention(Engine& engine, const sdk::Attention& op) {
  if (!can_attend(op)) {
    return std::nullopt;
  }
  const bool rotates = op.rotary.defined();
  if (rotates) {
    require_below(op.positions, op.rotary.size(0), "position");
  }
  const int64_t rows = op.qkv.size(0);
  const int64_t tokens = op.qkv.size(1);
  at::Tensor output = empty_with_width(op.qkv, op.heads * op.head_dim, op.qkv.scalar_type());
  const at::Tensor log_sums = at::empty({rows, op.heads, tokens}, at::kFloat);
  const at::Tensor starts = op.segments.defined() ? starts_of_runs(op.segments) : at::Tensor();
  const AttentionCall call{
      .rows = rows,
      .tokens = tokens,
      .heads = op.heads,
      .kv_heads = op.kv_heads,
      .head_dim = op.head_dim,
      .qkv = values_of(op.qkv),
      .rotary = floats_of(op.rotary),
      .positions = rotates ? op.positions.const_data_ptr<int64_t>() : nullptr,
      .first_seen = starts.defined() ? starts.const_data_ptr<int32_t>() : nullptr,
      .dropout = mask_of(op.dropout),
      .output = values_of(output),
      .log_sums = floats_of(log_sums)};
  // Two products over the half of the scores that is seen; recomputation is not counted.
  const double flops = 2.0 * output.numel() * tokens;
  engine.times.measure("attention", flops, [&] { engine.kernels.attend(call); });
  if (!sdk::needs_backward({op.qkv}, {})) {
    return output;
  }

  const Tensors pointed_into{log_sums, starts, op.rotary, op.positions, op.dropout.row_keys};
  sdk::attach_backward({op.qkv}, {output},
                       [&engine, call, flops, pointed_into, qkv = Kept(op.qkv),
                        kept_output = Kept(output)](const Tensors& gradients) {
                         const at::Tensor incoming = gradients[0].contiguous();
                         const at::Tensor passed = empty_like(qkv.get());
                         AttentionCall again = call;
                         again.output = values_of(kept_output.get());
                         engine.times.measure("attention backward", 2 * flops, [&] {
                           engine.kernels.attend_backward(again, values_of(incoming),
                                                          values_of(passed));
                         });
                         return Tensors{passed};
                       });
  return output;
}

}  // namespace

void provide_attention(OpTable& ops, Engine& engine) {
  provide(ops, engine, attention);
}

}  // namespace trainer::cpu
