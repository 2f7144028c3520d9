#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "documents.h"
#include "tensors.h"

namespace trainer::cpu {
namespace {

// `sizes` is [B, T], and each sequence has so many queries from `first_query` on.
Documents attending_documents(const sdk::Attention& op, at::IntArrayRef sizes, int64_t first_query,
                              int64_t queries) {
  const int64_t* offsets =
      op.joined.drops(op.dropout) ? op.joined.offsets.const_data_ptr<int64_t>() : nullptr;
  Documents documents = documents_of(op.segments, sizes);
  for (Document& document : documents) {
    const int64_t row = document.first_token / sizes[1];
    const int64_t first = document.first_token % sizes[1];
    document.first_query = std::clamp<int64_t>(first_query - first, 0, document.tokens);
    document.end_query = std::clamp<int64_t>(first_query + queries - first, 0, document.tokens);
    document.first_output = (row * queries) + std::clamp<int64_t>(first - first_query, 0, queries);
    document.key = offsets != nullptr ? first : row;
    document.offset = offsets != nullptr ? offsets[first] : first;
  }
  return documents;
}

// `joined` has `query_heads` before the keys and values.
bool can_attend(const sdk::Attention& op, const at::Tensor& joined, int64_t query_heads) {
  if (!is_activation(joined) || joined.dim() != 3 || op.kv_heads < 1 || op.heads < 1 ||
      op.heads % op.kv_heads != 0 ||
      joined.size(2) != (query_heads + (2 * op.kv_heads)) * op.head_dim) {
    return false;
  }
  const bool can_rotate =
      !op.rotary.defined() ||
      (is_dense(op.rotary, at::kFloat) && op.rotary.dim() == 2 && op.rotary.size(1) % 2 == 0 &&
       op.rotary.size(1) <= op.head_dim && is_dense(op.positions, at::kLong, token_sizes(joined)));
  const bool can_drop = op.joined.drops(op.dropout)
                            ? joined.size(0) == 1 &&
                                  is_dense(op.dropout.row_keys, at::kLong, joined.size(1)) &&
                                  is_dense(op.joined.offsets, at::kLong, joined.size(1))
                            : fits(op.dropout, joined);
  return can_rotate && can_drop && segments_fit(op.segments, joined) &&
         (!op.sinks.defined() || is_dense(op.sinks, at::kFloat, op.heads));
}

// Leaves `log_sums` unset. `apart` is undefined if the queries are in `joined`. No query has more
// than `keys` to see.
AttentionCall call_of(const sdk::Attention& op, const at::Tensor& joined, const at::Tensor& apart,
                      int64_t keys, const Documents& documents, const at::Tensor& output) {
  const bool rotates = op.rotary.defined();
  if (rotates) {
    require_below(op.positions, op.rotary.size(0), "position");
  }
  return {.documents = documents,
          .heads = op.heads,
          .kv_heads = op.kv_heads,
          .head_dim = op.head_dim,
          .scale = static_cast<float>(op.scale.value_or(1 / std::sqrt(op.head_dim))),
          .window = op.window > 0 ? std::min(op.window, keys) : keys,
          .softcap = static_cast<float>(op.softcap),
          .sinks = floats_of(op.sinks),
          .qkv = {values_of(joined), values_of(apart)},
          .rotary = floats_of(op.rotary),
          .rotary_dim = rotates ? op.rotary.size(1) : 0,
          .positions = rotates ? op.positions.const_data_ptr<int64_t>() : nullptr,
          .dropout = mask_of(op.dropout),
          .sequence_length = op.joined.drops(op.dropout) ? op.joined.length : joined.size(1),
          .output = values_of(output)};
}

// Two matmuls over the scores that are seen; recomputation is not counted.
double flops_of(const AttentionCall& call) {
  const auto scores_before = [&](int64_t query) {
    const auto seen = static_cast<double>(std::min(query, call.window));
    return seen * (static_cast<double>(query) - (seen / 2));
  };
  double scores = 0;
  for (const Document& document : call.documents) {
    scores += scores_before(document.end_query) - scores_before(document.first_query);
  }
  return 4 * scores * static_cast<double>(call.heads * call.head_dim);
}

at::Tensor attend(Engine& engine, const sdk::Attention& op, const at::Tensor& joined,
                  const at::Tensor& apart, int64_t first_query) {
  const at::Tensor& queries = apart.defined() ? apart : joined;
  at::Tensor output = empty_with_width(queries, op.heads * op.head_dim, joined.scalar_type());
  const at::Tensor log_sums = at::empty({joined.size(0), op.heads, queries.size(1)}, at::kFloat);
  const auto documents = std::make_shared<const Documents>(
      attending_documents(op, token_sizes(joined), first_query, queries.size(1)));
  AttentionCall call = call_of(op, joined, apart, joined.size(1), *documents, output);
  call.log_sums = floats_of(log_sums);
  call.in_bf16 = call.output.type == Type::bf16 && op.head_dim % 2 == 0 &&
                 engine.matmuls.uses_own_bf16_kernel();
  const double flops = flops_of(call);
  engine.times.measure("attention", flops, [&] { engine.kernels.attend(call); });
  if (!sdk::needs_backward({joined, apart, op.sinks}, {})) {
    return output;
  }

  const Tensors pointed_into{log_sums, op.rotary, op.positions, op.dropout.row_keys};
  sdk::attach_backward(
      {joined, apart, op.sinks}, {output},
      [&engine, call, flops, documents, pointed_into, kept_joined = Kept(joined),
       kept_apart = apart.defined() ? std::optional(Kept(apart)) : std::nullopt,
       // A copy, since a sharded parameter is freed in between.
       sinks = op.sinks.defined() ? op.sinks.detach().clone() : op.sinks,
       kept_output = Kept(output)](const Tensors& gradients) {
        const at::Tensor incoming = gradients[0].contiguous();
        Tensors passed{empty_like(kept_joined.get()),
                       kept_apart ? empty_like(kept_apart->get()) : at::Tensor(),
                       sinks.defined() ? empty_like(sinks) : sinks};
        AttentionCall again = call;
        again.output = values_of(kept_output.get());
        again.sinks = floats_of(sinks);
        engine.times.measure("attention backward", 2 * flops, [&] {
          engine.kernels.attend_backward(again, values_of(incoming),
                                         {values_of(passed[0]), values_of(passed[1])});
          if (sinks.defined()) {
            engine.kernels.sink_gradients(again, values_of(incoming), floats_of(passed[2]));
          }
        });
        return passed;
      });
  return output;
}

bool can_normalise(const sdk::Attention& op, const sdk::HeadNorms& norms) {
  const auto fits_heads = [&](const Parameter* weight, int64_t heads) {
    return fits(weight, op.head_dim) || fits(weight, heads * op.head_dim);
  };
  return fits_heads(norms.query_weight, op.heads) && fits_heads(norms.key_weight, op.kv_heads);
}

at::Tensor normalise_heads(Engine& engine, const sdk::Attention& op, const sdk::HeadNorms& norms) {
  const auto with_call = [&engine, norms, input = Kept(op.qkv), queries = op.heads * op.head_dim,
                          keys = op.kv_heads * op.head_dim](std::string_view name, auto run) {
    const at::Tensor query_gain = sdk::gain_of(*norms.query_weight, norms.weight_offset);
    const at::Tensor key_gain = sdk::gain_of(*norms.key_weight, norms.weight_offset);
    HeadNormCall call{.qkv = values_of(input.get()),
                      .tokens = matrix_of(input.get()).rows,
                      .queries = {queries, query_gain.size(0), floats_of(query_gain)},
                      .keys = {keys, key_gain.size(0), floats_of(key_gain)},
                      .eps = static_cast<float>(norms.eps)};
    engine.times.measure(name, [&] { run(call); });
  };
  at::Tensor normed = empty_like(op.qkv);
  with_call("head norms",
            [&](const HeadNormCall& call) { engine.kernels.norm_heads(call, values_of(normed)); });
  if (sdk::needs_backward({op.qkv}, {norms.query_weight, norms.key_weight})) {
    // Only attention reads the result, so the gradient is a tensor that nobody else has.
    sdk::attach_backward({op.qkv}, {normed}, [&engine, norms, with_call](const Tensors& gradients) {
      with_call("head norms backward", [&](HeadNormCall& call) {
        call.queries.weight_gradient = claim_gradient(norms.query_weight);
        call.keys.weight_gradient = claim_gradient(norms.key_weight);
        engine.kernels.norm_heads_backward(call, values_of(gradients[0]));
      });
      return gradients;
    });
  }
  return normed;
}

std::optional<at::Tensor> attention(Engine& engine, const sdk::Attention& op) {
  if (!can_attend(op, op.qkv, op.heads) || (op.head_norms && !can_normalise(op, *op.head_norms))) {
    return std::nullopt;
  }
  return attend(engine, op, op.head_norms ? normalise_heads(engine, op, *op.head_norms) : op.qkv,
                {}, 0);
}

std::optional<at::Tensor> span_attention(Engine& engine, const sdk::SpanAttention& op) {
  const sdk::Attention& whole = op.whole;
  if (!can_attend(whole, op.keys_values, 0) || op.queries.dim() != 3 || op.first_query < 0 ||
      op.first_query + op.queries.size(1) > op.keys_values.size(1) ||
      !is_dense(op.queries, op.keys_values.scalar_type(),
                {op.keys_values.size(0), op.queries.size(1), whole.heads * whole.head_dim})) {
    return std::nullopt;
  }
  return attend(engine, whole, op.keys_values, op.queries, op.first_query);
}

std::optional<at::Tensor> cached_attention(Engine& engine, const sdk::CachedAttention& op) {
  const sdk::Attention& fresh = op.fresh;
  const at::Tensor& qkv = fresh.qkv;
  if (!can_attend(fresh, qkv, fresh.heads) || op.cache.dim() != 4 || op.earlier < 0 ||
      op.earlier + qkv.size(1) > op.cache.size(2) ||
      !is_dense(op.cache, qkv.scalar_type(),
                {qkv.size(0), 2 * fresh.kv_heads, op.cache.size(2), fresh.head_dim}) ||
      (op.lengths.defined() && !is_dense(op.lengths, at::kLong, qkv.size(0)))) {
    return std::nullopt;
  }
  if (op.lengths.defined()) {
    require_below(op.lengths, op.earlier + 1, "the cached length");
  }
  at::Tensor output = empty_with_width(qkv, fresh.heads * fresh.head_dim, qkv.scalar_type());
  const Documents documents = attending_documents(fresh, token_sizes(qkv), 0, qkv.size(1));
  const AttentionCall call = call_of(fresh, qkv, {}, op.cache.size(2), documents, output);
  const KeyValues cache{values_of(op.cache), op.cache.size(2), op.earlier,
                        op.lengths.defined() ? op.lengths.const_data_ptr<int64_t>() : nullptr};
  engine.times.measure("KV cache", [&] { engine.kernels.add_to_cache(call, cache); });
  // A prompt sees nothing but itself, and can fill the tiles of training's kernel.
  constexpr int64_t least_for_tiles = 16;
  if (op.earlier == 0 && qkv.size(1) >= least_for_tiles) {
    return attend(engine, fresh, qkv.tensor_data(), {}, 0);
  }
  engine.times.measure("cached attention", [&] { engine.kernels.attend_cached(call, cache); });
  return output;
}

}  // namespace

void provide_attention(OpTable& ops, Engine& engine) {
  OpFeatures features{sdk::Attention::window_feature, sdk::softcap_feature,
                      sdk::Attention::sinks_feature, sdk::Attention::partial_rotary_feature};
  features.push_back(sdk::CachedAttention::uneven_feature);
  provide(ops, engine, cached_attention, features);
  features.back() = sdk::JoinedSequences::dropout_feature;
  provide(ops, engine, span_attention, features);
  features.insert(features.end(), {sdk::HeadNorms::feature, sdk::HeadNorms::across_heads_feature,
                                   sdk::weight_offset_feature});
  provide(ops, engine, attention, features);
}

}  // namespace trainer::cpu
