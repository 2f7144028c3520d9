// Stands in for FlashAttention's call for documents, which LibTorch has only on a GPU.
#pragma once

#include <vector>

#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/documents.h"

namespace trainer::cuda {

inline at::Tensor plain_documents(const Documents& documents) {
  const auto part_of = [&](size_t part, const at::Tensor& starts, int64_t document) {
    const at::Tensor tokens = documents.parts.at(part).transpose(0, 1).flatten(1, 2);
    const auto first = starts[document].item<int64_t>();
    return tokens.narrow(1, first, starts[document + 1].item<int64_t>() - first).to(at::kFloat);
  };
  std::vector<at::Tensor> outputs;
  for (int64_t document = 0; document + 1 < documents.query_starts.numel(); ++document) {
    const at::Tensor queries = part_of(0, documents.query_starts, document);
    const at::Tensor keys = part_of(1, documents.key_starts, document);
    if (queries.size(1) > 0) {
      const at::Tensor seen = keys.new_ones({queries.size(1), keys.size(1)}, at::kBool)
                                  .tril(keys.size(1) - queries.size(1));
      outputs.push_back(at::scaled_dot_product_attention(
          queries, keys, part_of(2, documents.key_starts, document), seen, documents.dropout,
          /*is_causal=*/false, documents.scale, /*enable_gqa=*/true));
    }
  }
  const at::Tensor& queries = documents.parts[0];
  return at::cat(outputs, 1)
      .unflatten(1, {queries.size(0), queries.size(2)})
      .transpose(0, 1)
      .to(queries.scalar_type());
}

}  // namespace trainer::cuda
