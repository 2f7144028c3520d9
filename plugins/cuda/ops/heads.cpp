#include "heads.h"

#include "tensors.h"

namespace trainer::cuda {
namespace {

/// Views of some of the heads in [B, T, heads * head_dim].
at::Tensor heads_in(const at::Tensor& joined, int64_t head_dim, int64_t first, int64_t count) {
  return joined.tensor_data()
      .unflatten(2, {-1, head_dim})
      .narrow(2, first, count)
      .transpose(1, 2)
      .tensor_data();
}

// The stride of an axis with one element is arbitrary, and could keep the kernel from wide loads.
Heads heads_of(const at::Tensor& tensor) {
  const auto step = [&](int64_t axis) { return tensor.size(axis) > 1 ? tensor.stride(axis) : 0; };
  return {tensor.const_data_ptr(), static_cast<int>(tensor.size(1)), step(0), step(1), step(2)};
}

/// What both directions need to know.
struct HeadWork {
  const Engine* engine;
  at::Tensor rotary;
  at::Tensor positions;
  std::optional<sdk::HeadNorms> norms;
  /// Only for the backward pass of norms.
  Kept input;

  /// Leaves the values out if they are undefined.
  JoinHeads joining(const sdk::SplitHeads& parts, const at::Tensor& joined, float direction) const {
    return {.type = type_of(joined.scalar_type()),
            .rows = joined.size(0),
            .tokens = joined.size(1),
            .head_dim = static_cast<int>(parts[0].size(3)),
            .queries = heads_of(parts[0]),
            .keys = heads_of(parts[1]),
            .values = parts[2].defined() ? heads_of(parts[2]) : Heads(),
            .rotary = floats_of(rotary),
            .positions = rotary.defined() ? positions.const_data_ptr<int64_t>() : nullptr,
            .direction = direction,
            .joined = joined.data_ptr(),
            .joined_step = joined.size(2)};
  }

  void run(const JoinHeads& heads, const void* its_input = nullptr,
           float* partials = nullptr) const {
    if (!norms) {
      engine->kernels.join_heads(heads);
      return;
    }
    const at::Tensor query_gain = sdk::gain_of(*norms->query_weight, norms->weight_offset);
    const at::Tensor key_gain = sdk::gain_of(*norms->key_weight, norms->weight_offset);
    engine->kernels.normalise_heads({heads, floats_of(query_gain), floats_of(key_gain),
                                     static_cast<float>(norms->eps), its_input, partials});
  }

  /// The backward pass.
  Tensors operator()(const Tensors& gradients) const {
    sdk::SplitHeads parts;
    int64_t heads = 0;
    for (size_t index = 0; index < parts.size(); ++index) {
      parts[index] =
          gradients[index].stride(3) == 1 ? gradients[index] : gradients[index].contiguous();
      heads += parts[index].size(1);
    }
    const int64_t head_dim = parts[0].size(3);
    at::Tensor joined = parts[0].new_empty({parts[0].size(0), parts[0].size(2), heads * head_dim});
    const bool trains =
        norms && (norms->query_weight->trainable() || norms->key_weight->trainable());
    const int64_t rows = norm_partial_rows(joined.size(0) * joined.size(1));
    const at::Tensor partials = trains ? empty_floats({2, rows, head_dim}, joined) : at::Tensor();
    run(joining(parts, joined, -1), norms ? data_of(input.get()) : nullptr, floats_of(partials));
    if (trains) {
      engine->kernels.finish_column_sums({floats_of(partials), rows, head_dim,
                                          claim_gradient(norms->query_weight),
                                          claim_gradient(norms->key_weight)});
    }
    return {joined};
  }
};

bool can_normalise(const Engine& engine, const sdk::Attention& op, const sdk::HeadNorms& norms) {
  return engine.has(Part::head_norms) && norms.query_weight != norms.key_weight &&
         head_norms_take(type_of(op.qkv.scalar_type()), op.head_dim) &&
         fits(norms.query_weight, op.head_dim) && fits(norms.key_weight, op.head_dim) &&
         are_aligned(floats_of(norms.query_weight), floats_of(norms.key_weight));
}

}  // namespace

sdk::SplitHeads split_heads(const Engine& engine, const sdk::Attention& op) {
  const bool rotates_a_part = op.rotary.defined() && op.rotary.size(1) != op.head_dim;
  if (!engine.has(Part::join_heads) || rotates_a_part ||
      (op.head_norms && !can_normalise(engine, op, *op.head_norms))) {
    return op.split_heads(op.qkv.scalar_type());
  }
  const sdk::HeadNorms norms = op.head_norms.value_or(sdk::HeadNorms());
  const bool differentiates = sdk::needs_backward({op.qkv}, {norms.query_weight, norms.key_weight});
  // The input of the norms cannot be recovered from their output: the rotation mixes channels whose
  // weights may differ a thousandfold, and rounding then loses the smaller.
  const bool keeps_input = op.head_norms && differentiates;
  const HeadWork work{&engine, op.rotary, op.positions, op.head_norms,
                      keeps_input ? Kept(op.qkv) : Kept()};
  const int64_t rotated = op.heads + op.kv_heads;
  const auto parts_in = [&](const at::Tensor& queries_keys, const at::Tensor& values) {
    return sdk::SplitHeads{heads_in(queries_keys, op.head_dim, 0, op.heads),
                           heads_in(queries_keys, op.head_dim, op.heads, op.kv_heads),
                           heads_in(values, op.head_dim, rotated, op.kv_heads)};
  };
  sdk::SplitHeads parts = parts_in(op.qkv, op.qkv);
  if (op.rotary.defined() || op.head_norms) {
    const bool is_in_place = op.may_overwrite_qkv && !keeps_input;
    // Moving the values along lets the input be freed.
    const bool moves_values = !is_in_place && !op.head_norms;
    const int64_t width = (rotated + (moves_values ? op.kv_heads : 0)) * op.head_dim;
    const at::Tensor target =
        is_in_place ? op.qkv : empty_with_width(op.qkv, width, op.qkv.scalar_type());
    work.run(work.joining({parts[0], parts[1], moves_values ? parts[2] : at::Tensor()}, target, 1));
    parts = parts_in(target, moves_values ? target : op.qkv);
  }
  if (differentiates) {
    sdk::attach_backward({op.qkv}, {parts.begin(), parts.end()}, work);
  }
  return parts;
}

}  // namespace trainer::cuda
