#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "tensors.h"

namespace trainer::cpu {
namespace {

using Documents = std::vector<Document>;

// Each run of equal segment ids is a document. `sizes` is [B, T], and each sequence has so many
// queries from `first_query` on.
template <class Op>
Documents documents_of(const Op& op, at::IntArrayRef sizes, int64_t first_query, int64_t queries) {
  const int64_t tokens = sizes[1];
  const int64_t* ids =
      op.segments.defined() ? op.segments.template const_data_ptr<int64_t>() : nullptr;
  const int64_t* offsets =
      op.joined.drops(op.dropout) ? op.joined.offsets.template const_data_ptr<int64_t>() : nullptr;
  Documents documents;
  for (int64_t row = 0; row < sizes[0]; ++row) {
    for (int64_t first = 0, end = 0; first < tokens; first = end) {
      end = ids == nullptr ? tokens : first + 1;
      while (end < tokens && ids[(row * tokens) + end] == ids[(row * tokens) + first]) {
        ++end;
      }
      documents.push_back(
          {.first_token = (row * tokens) + first,
           .tokens = end - first,
           .first_query = std::clamp(first_query, first, end) - first,
           .end_query = std::clamp(first_query + queries, first, end) - first,
           .first_output = (row * queries) + std::clamp<int64_t>(first - first_query, 0, queries),
           .key = offsets != nullptr ? first : row,
           .offset = offsets != nullptr ? offsets[first] : first});
    }
  }
  return documents;
}

// `op` is one of the two kinds of attention. `joined` has `query_heads` before the keys and values.
template <class Op>
bool can_attend(const Op& op, const at::Tensor& joined, int64_t query_heads) {
  if (!is_activation(joined) || joined.dim() != 3 || op.kv_heads < 1 || op.heads < 1 ||
      op.heads % op.kv_heads != 0 ||
      joined.size(2) != (query_heads + (2 * op.kv_heads)) * op.head_dim) {
    return false;
  }
  const bool can_rotate =
      !op.rotary.defined() ||
      (op.head_dim % 2 == 0 && is_dense(op.rotary, at::kFloat, {op.rotary.size(0), op.head_dim}) &&
       is_dense(op.positions, at::kLong, token_sizes(joined)));
  const bool can_drop = op.joined.drops(op.dropout)
                            ? joined.size(0) == 1 &&
                                  is_dense(op.dropout.row_keys, at::kLong, joined.size(1)) &&
                                  is_dense(op.joined.offsets, at::kLong, joined.size(1))
                            : fits(op.dropout, joined);
  return can_rotate && can_drop &&
         (!op.segments.defined() || is_dense(op.segments, at::kLong, token_sizes(joined)));
}

// Leaves `log_sums` unset. `apart` is undefined if the queries are in `joined`.
template <class Op>
AttentionCall call_of(const Op& op, const at::Tensor& joined, const at::Tensor& apart,
                      const Documents& documents, const at::Tensor& output) {
  const bool rotates = op.rotary.defined();
  if (rotates) {
    require_below(op.positions, op.rotary.size(0), "position");
  }
  return {.documents = documents,
          .heads = op.heads,
          .kv_heads = op.kv_heads,
          .head_dim = op.head_dim,
          .scale = static_cast<float>(op.scale.value_or(1 / std::sqrt(op.head_dim))),
          .qkv = {values_of(joined), values_of(apart)},
          .rotary = floats_of(op.rotary),
          .positions = rotates ? op.positions.template const_data_ptr<int64_t>() : nullptr,
          .dropout = mask_of(op.dropout),
          .sequence_length = op.joined.drops(op.dropout) ? op.joined.length : joined.size(1),
          .output = values_of(output)};
}

template <class Op>
at::Tensor attend(Engine& engine, const Op& op, const at::Tensor& joined, const at::Tensor& apart,
                  int64_t first_query) {
  const at::Tensor& queries = apart.defined() ? apart : joined;
  at::Tensor output = empty_with_width(queries, op.heads * op.head_dim, joined.scalar_type());
  const at::Tensor log_sums = at::empty({joined.size(0), op.heads, queries.size(1)}, at::kFloat);
  const auto documents = std::make_shared<const Documents>(
      documents_of(op, token_sizes(joined), first_query, queries.size(1)));
  AttentionCall call = call_of(op, joined, apart, *documents, output);
  call.log_sums = floats_of(log_sums);
  call.in_bf16 = call.output.type == Type::bf16 && op.head_dim % 2 == 0 &&
                 engine.matmuls.uses_own_bf16_kernel();
  // Two matmuls over the scores that are seen; recomputation is not counted.
  double flops = 0;
  for (const Document& document : *documents) {
    flops +=
        2.0 * output.size(2) * document.queries() * (document.first_query + document.end_query);
  }
  engine.times.measure("attention", flops, [&] { engine.kernels.attend(call); });
  if (!sdk::needs_backward({joined, apart}, {})) {
    return output;
  }

  const Tensors pointed_into{log_sums, op.rotary, op.positions, op.dropout.row_keys};
  sdk::attach_backward({joined, apart}, {output},
                       [&engine, call, flops, documents, pointed_into, kept_joined = Kept(joined),
                        kept_apart = apart.defined() ? std::optional(Kept(apart)) : std::nullopt,
                        kept_output = Kept(output)](const Tensors& gradients) {
                         const at::Tensor incoming = gradients[0].contiguous();
                         Tensors passed{empty_like(kept_joined.get()),
                                        kept_apart ? empty_like(kept_apart->get()) : at::Tensor()};
                         AttentionCall again = call;
                         again.output = values_of(kept_output.get());
                         engine.times.measure("attention backward", 2 * flops, [&] {
                           engine.kernels.attend_backward(
                               again, values_of(incoming),
                               {values_of(passed[0]), values_of(passed[1])});
                         });
                         return passed;
                       });
  return output;
}

std::optional<at::Tensor> attention(Engine& engine, const sdk::Attention& op) {
  if (!can_attend(op, op.qkv, op.heads)) {
    return std::nullopt;
  }
  return attend(engine, op, op.qkv, {}, 0);
}

std::optional<at::Tensor> span_attention(Engine& engine, const sdk::SpanAttention& op) {
  if (!can_attend(op, op.keys_values, 0) || op.queries.dim() != 3 || op.first_query < 0 ||
      op.first_query + op.queries.size(1) > op.keys_values.size(1) ||
      !is_dense(op.queries, op.keys_values.scalar_type(),
                {op.keys_values.size(0), op.queries.size(1), op.heads * op.head_dim})) {
    return std::nullopt;
  }
  return attend(engine, op, op.keys_values, op.queries, op.first_query);
}

std::optional<at::Tensor> cached_attention(Engine& engine, const sdk::CachedAttention& op) {
  const sdk::Attention& fresh = op.fresh;
  const at::Tensor& qkv = fresh.qkv;
  if (!can_attend(fresh, qkv, fresh.heads) || op.cache.dim() != 4 || op.earlier < 0 ||
      op.earlier + qkv.size(1) > op.cache.size(2) ||
      !is_dense(op.cache, qkv.scalar_type(),
                {qkv.size(0), 2 * fresh.kv_heads, op.cache.size(2), fresh.head_dim})) {
    return std::nullopt;
  }
  at::Tensor output = empty_with_width(qkv, fresh.heads * fresh.head_dim, qkv.scalar_type());
  const Documents documents = documents_of(fresh, token_sizes(qkv), 0, qkv.size(1));
  engine.times.measure("cached attention", [&] {
    engine.kernels.attend_cached(call_of(fresh, qkv, {}, documents, output),
                                 {values_of(op.cache), op.cache.size(2), op.earlier});
  });
  return output;
}

}  // namespace

void provide_attention(OpTable& ops, Engine& engine) {
  provide(ops, engine, attention, {sdk::JoinedSequences::dropout_feature});
  provide(ops, engine, span_attention, {sdk::JoinedSequences::dropout_feature});
  provide(ops, engine, cached_attention);
}

}  // namespace trainer::cpu
