// Stands in for LibTorch's calls for documents, which it has only on a GPU. Like them, it reads
// nothing back to the host, and is wrong for a document that is longer than it was told.
#pragma once

#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/documents.h"

namespace trainer::cuda {

inline at::Tensor plain_documents(const Documents& documents) {
  const auto& [queries, keys, values] = documents.parts;
  const auto joined = [](const at::Tensor& part) {
    return part.transpose(0, 1).flatten(1, 2).to(at::kFloat);
  };
  // Each token's document, and its distance from that document's end.
  const auto places = [](const at::Tensor& part, const at::Tensor& starts) {
    const at::Tensor index = at::arange(part.size(0) * part.size(2), starts.options());
    const at::Tensor document = at::bucketize(index, starts, /*out_int32=*/false, /*right=*/true);
    return std::pair(document, starts.index_select(0, document).sub(index));
  };
  const auto [query_document, query_left] = places(queries, documents.query_starts);
  const auto [key_document, key_left] = places(keys, documents.key_starts);
  const at::Tensor distance = key_left.sub(query_left.unsqueeze(1));
  const at::Tensor seen = key_document.eq(query_document.unsqueeze(1))
                              .logical_and(distance.ge(0))
                              .logical_and(distance.lt(documents.most_tokens(keys)));
  return at::scaled_dot_product_attention(joined(queries), joined(keys), joined(values), seen,
                                          documents.dropout, /*is_causal=*/false, documents.scale,
                                          /*enable_gqa=*/true)
      .unflatten(1, {queries.size(0), queries.size(2)})
      .transpose(0, 1)
      .to(queries.scalar_type());
}

}  // namespace trainer::cuda
