// The references of the three ops of attention.
#include <algorithm>
#include <cmath>
#include <limits>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>

#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {
namespace {

at::Tensor numbers_from(int64_t first, int64_t count, c10::Device device) {
  return at::arange(first, first + count, at::device(device).dtype(at::kLong));
}

at::Tensor drop_in_block(const Attention& op, const ScoreBlock& block,
                         const at::Tensor& probabilities) {
  const c10::Device device = probabilities.device();
  const at::Tensor heads = numbers_from(0, op.heads, device).unsqueeze(1);
  const at::Tensor queries = numbers_from(block.first_query, probabilities.size(2), device);
  const at::Tensor keys = numbers_from(block.first_key, probabilities.size(3), device);
  if (!op.joined.drops(op.dropout)) {
    const at::Tensor lines = (heads * block.tokens) + queries;
    return op.dropout.apply(probabilities, ((lines.unsqueeze(2) * block.tokens) + keys).flatten());
  }
  // Each query of each head is a sequence of the mask, whose elements are counted by their keys.
  const at::Tensor own = op.joined.offsets.index_select(0, queries);
  const at::Tensor lines = (heads * op.joined.length) + own;
  DropoutMask by_query = op.dropout;
  by_query.row_keys = op.dropout.row_keys.index_select(0, queries).repeat({op.heads});
  return by_query.skipping(((lines * op.joined.length) - (queries - own)).flatten())
      .apply(probabilities.flatten(0, 2), keys)
      .view(probabilities.sizes());
}

at::Tensor heads_apart(const at::Tensor& tokens, int64_t head_dim, at::ScalarType dtype) {
  return tokens.to(dtype).unflatten(2, {-1, head_dim}).transpose(1, 2);
}

}  // namespace

OpFeatures HeadNorms::features(int64_t head_dim) const {
  OpFeatures used{feature};
  if (query_weight->shape()[0] != head_dim) {
    used.push_back(across_heads_feature);
  }
  if (weight_offset != 0) {
    used.push_back(weight_offset_feature);
  }
  return used;
}

OpFeatures Attention::features() const {
  OpFeatures used = head_norms ? head_norms->features(head_dim) : OpFeatures();
  const auto add_if = [&](bool is_used, std::string_view feature) {
    if (is_used) {
      used.push_back(feature);
    }
  };
  add_if(joined.drops(dropout), JoinedSequences::dropout_feature);
  add_if(window > 0, window_feature);
  add_if(softcap != 0, softcap_feature);
  add_if(sinks.defined(), sinks_feature);
  add_if(rotary.defined() && rotary.size(1) != head_dim, partial_rotary_feature);
  return used;
}

at::Tensor Attention::rotate(const at::Tensor& part, int64_t first) const {
  if (!rotary.defined()) {
    return part;
  }
  const int64_t half = rotary.size(1) / 2;
  const auto cos_sin =
      at::embedding(rotary, positions.narrow(1, first, part.size(2))).unsqueeze(1).chunk(2, -1);
  const auto pieces = part.split_with_sizes({half, half, head_dim - (2 * half)}, -1);
  return at::cat({pieces[0] * cos_sin[0] - pieces[1] * cos_sin[1],
                  pieces[1] * cos_sin[0] + pieces[0] * cos_sin[1], pieces[2]},
                 -1)
      .to(part.scalar_type());
}

SplitHeads Attention::split_heads(at::ScalarType dtype) const {
  auto parts =
      qkv.split_with_sizes({heads * head_dim, kv_heads * head_dim, kv_heads * head_dim}, 2);
  if (head_norms) {
    const auto normalise = [&](const at::Tensor& part, Parameter* weight) {
      const AddNorm norm{.residual = part.to(at::kFloat).unflatten(2, {-1, weight->shape()[0]}),
                         .kind = NormKind::rms,
                         .weight = weight,
                         .eps = head_norms->eps,
                         .dtype = dtype,
                         .weight_offset = head_norms->weight_offset};
      return norm.reference().normed.flatten(2);
    };
    parts[0] = normalise(parts[0], head_norms->query_weight);
    parts[1] = normalise(parts[1], head_norms->key_weight);
  }
  return {rotate(heads_apart(parts[0], head_dim, dtype), 0),
          rotate(heads_apart(parts[1], head_dim, dtype), 0),
          heads_apart(parts[2], head_dim, dtype)};
}

at::Tensor Attention::hidden(const SplitHeads& parts, const ScoreBlock& block) const {
  const c10::Device device = parts[0].device();
  const at::Tensor queries = numbers_from(block.first_query, parts[0].size(2), device);
  const at::Tensor keys = numbers_from(block.first_key, parts[1].size(2), device);
  at::Tensor places = queries.unsqueeze(1);
  if (block.first_queries.defined()) {
    places = places + (block.first_queries - block.first_query).view({-1, 1, 1, 1});
  }
  at::Tensor unseen = keys > places;
  if (window > 0) {
    unseen = unseen | (keys <= places - window);
  }
  if (!segments.defined()) {
    return unseen;
  }
  const at::Tensor runs = segments.ne(segments.roll(1, 1)).cumsum(1);
  const at::Tensor apart =
      runs.index_select(1, keys).unsqueeze(1).ne(runs.index_select(1, queries).unsqueeze(2));
  return (unseen | apart).unsqueeze(1);
}

at::Tensor Attention::mix(const SplitHeads& parts, const ScoreBlock& block,
                          const std::function<at::Tensor(const at::Tensor&)>& drop) const {
  const auto& [queries, keys, values] = parts;
  // A group's query heads count as more queries of one head, so keys and values are not repeated.
  const auto grouped = [&](const at::Tensor& of_queries) {
    return of_queries.reshape({queries.size(0), kv_heads, -1, of_queries.size(3)});
  };
  const at::Tensor products = grouped(queries)
                                  .matmul(keys.transpose(2, 3))
                                  .view({queries.size(0), heads, -1, keys.size(2)});
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(head_dim)));
  at::Tensor scores =
      soft_cap(products.to(at::kFloat) * factor, softcap)
          .masked_fill(hidden(parts, block), -std::numeric_limits<double>::infinity());
  if (sinks.defined()) {
    scores = at::cat({scores, sinks.view({-1, 1, 1}).expand_as(scores.narrow(3, 0, 1))}, 3);
  }
  at::Tensor probabilities = scores.softmax(-1).narrow(3, 0, keys.size(2));
  if (dropout.active()) {
    probabilities = drop ? drop(probabilities.contiguous())
                         : drop_in_block(*this, block, probabilities.contiguous());
  }
  return grouped(probabilities.to(values.scalar_type())).matmul(values).view(queries.sizes());
}

at::Tensor merge_heads(const at::Tensor& mixed, at::ScalarType dtype) {
  return mixed.transpose(1, 2).contiguous().flatten(2).to(dtype);
}

Attention::Result Attention::reference() const {
  return merge_heads(mix(split_heads(at::kFloat), {qkv.size(1)}), qkv.scalar_type());
}

SplitHeads SpanAttention::split_heads(at::ScalarType dtype) const {
  const int64_t end = first_query + queries.size(1);
  const auto seen = heads_apart(keys_values.slice(1, 0, end), whole.head_dim, dtype).chunk(2, 1);
  return {whole.rotate(heads_apart(queries, whole.head_dim, dtype), first_query),
          whole.rotate(seen[0], 0), seen[1]};
}

SpanAttention::Result SpanAttention::reference() const {
  return merge_heads(whole.mix(split_heads(at::kFloat), block()), queries.scalar_type());
}

OpFeatures CachedAttention::features() const {
  OpFeatures used = fresh.features();
  if (lengths.defined()) {
    used.push_back(uneven_feature);
  }
  return used;
}

ScoreBlock CachedAttention::block() const {
  const int64_t first_key =
      fresh.window > 0 && !lengths.defined() ? std::max<int64_t>(0, earlier + 1 - fresh.window) : 0;
  return {earlier + fresh.qkv.size(1), earlier, first_key, lengths};
}

SplitHeads CachedAttention::store() const {
  const auto [queries, keys, values] = fresh.split_heads(cache.scalar_type());
  const auto all = cache.narrow(2, 0, earlier + queries.size(2)).chunk(2, 1);
  if (lengths.defined()) {
    const at::Tensor places =
        (lengths.view({-1, 1, 1, 1}) + numbers_from(0, keys.size(2), keys.device()).unsqueeze(1))
            .expand_as(keys);
    all[0].scatter_(2, places, keys);
    all[1].scatter_(2, places, values);
  } else {
    all[0].slice(2, earlier).copy_(keys);
    all[1].slice(2, earlier).copy_(values);
  }
  const int64_t first_key = block().first_key;
  return {queries, all[0].slice(2, first_key), all[1].slice(2, first_key)};
}

CachedAttention::Result CachedAttention::reference() const {
  const auto [queries, keys, values] = store();
  return merge_heads(
      fresh.mix({queries.to(at::kFloat), keys.to(at::kFloat), values.to(at::kFloat)}, block()),
      fresh.qkv.scalar_type());
}

}  // namespace trainer::sdk
