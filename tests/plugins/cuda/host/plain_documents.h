// Stands in for LibTorch's calls for documents, which it has only on a GPU. Like them, it reads
// nothing back to the host, and is wrong for a document that is longer than it was told.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/documents.h"

namespace trainer::cuda {

/// [heads, B T, D], in fp32.
inline at::Tensor all_tokens(const at::Tensor& part) {
  return part.transpose(0, 1).flatten(1, 2).to(at::kFloat);
}

inline at::Tensor in_sequences(const at::Tensor& tokens, const at::Tensor& like) {
  return tokens.unflatten(1, {like.size(0), like.size(2)}).transpose(0, 1);
}

/// bool [all the queries, all the keys]
inline at::Tensor seen_in(const Documents& documents) {
  const auto& [queries, keys, values] = documents.parts;
  // Each token's document, and its distance from that document's end.
  const auto places = [](const at::Tensor& part, const at::Tensor& starts) {
    const at::Tensor index = at::arange(part.size(0) * part.size(2), starts.options());
    const at::Tensor document = at::bucketize(index, starts, /*out_int32=*/false, /*right=*/true);
    return std::pair(document, starts.index_select(0, document).sub(index));
  };
  const auto [query_document, query_left] = places(queries, documents.query_starts);
  const auto [key_document, key_left] = places(keys, documents.key_starts);
  const at::Tensor distance = key_left.sub(query_left.unsqueeze(1));
  const int64_t longest = documents.most_tokens(keys);
  return key_document.eq(query_document.unsqueeze(1))
      .logical_and(distance.ge(0))
      .logical_and(
          distance.lt(documents.window > 0 ? std::min(documents.window, longest) : longest));
}

inline at::Tensor plain_documents(const Documents& documents) {
  const auto& [queries, keys, values] = documents.parts;
  const at::Tensor mixed = at::scaled_dot_product_attention(
      all_tokens(queries), all_tokens(keys), all_tokens(values), seen_in(documents),
      documents.dropout, /*is_causal=*/false, documents.scale, /*enable_gqa=*/true);
  return in_sequences(mixed, queries).to(queries.scalar_type());
}

/// The operands of FlashAttention's formulas, with a key head for each query head.
struct PlainScores {
  explicit PlainScores(const Documents& documents)
      : group(documents.parts[0].size(1) / documents.parts[1].size(1)),
        scale(documents.scale.value_or(1 / std::sqrt(documents.parts[0].size(3)))),
        queries(all_tokens(documents.parts[0])),
        keys(all_tokens(documents.parts[1]).repeat_interleave(group, 0)),
        values(all_tokens(documents.parts[2]).repeat_interleave(group, 0)),
        scores(queries.matmul(keys.mT()).mul(scale).masked_fill(seen_in(documents).logical_not(),
                                                                -INFINITY)) {}

  int64_t group;
  double scale;
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  at::Tensor scores;
};

inline FlashPasses::Output plain_forward(const Documents& documents) {
  return {plain_documents(documents),
          in_sequences(PlainScores(documents).scores.logsumexp(2), documents.parts[0])};
}

// Like the library's, it takes the probabilities from the denominators that it is given.
inline sdk::SplitHeads plain_backward(const Documents& documents, const FlashPasses::Output& output,
                                      const at::Tensor& gradient) {
  const PlainScores plain(documents);
  const at::Tensor incoming = all_tokens(gradient);
  const at::Tensor probabilities = plain.scores.sub(all_tokens(output.log_sums).unsqueeze(2)).exp();
  const at::Tensor along = incoming.mul(all_tokens(output.mixed)).sum(2, /*keepdim=*/true);
  const at::Tensor of_scores =
      incoming.matmul(plain.values.mT()).sub(along).mul(probabilities).mul(plain.scale);
  const auto shaped = [&](const at::Tensor& tokens, const at::Tensor& like) {
    return in_sequences(tokens.unflatten(0, {like.size(1), -1}).sum(1), like)
        .to(like.scalar_type());
  };
  return {shaped(of_scores.matmul(plain.keys), documents.parts[0]),
          shaped(of_scores.mT().matmul(plain.queries), documents.parts[1]),
          shaped(probabilities.mT().matmul(incoming), documents.parts[2])};
}

}  // namespace trainer::cuda
