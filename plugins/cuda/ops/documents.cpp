#include "documents.h"

#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>

namespace trainer::cuda {
namespace {

at::Tensor by_token(const at::Tensor& part) {
  return part.transpose(1, 2).flatten(0, 1);
}

at::Tensor by_head(const at::Tensor& mixed, const at::Tensor& queries) {
  return mixed.unflatten(0, {-1, queries.size(2)}).transpose(1, 2);
}

}  // namespace

// cuDNN's call for documents gives wrong gradients. So does this one if a document exceeds the
// maximum length that it is given.
at::Tensor flash_documents(const Documents& documents) {
  const auto& [queries, keys, values] = documents.parts;
  const auto results = at::_flash_attention_forward(
      by_token(queries), by_token(keys), by_token(values), documents.query_starts,
      documents.key_starts, documents.most_tokens(queries), documents.most_tokens(keys),
      documents.dropout, /*is_causal=*/true, /*return_debug_mask=*/false, documents.scale);
  return by_head(std::get<0>(results), queries);
}

at::Tensor efficient_documents(const Documents& documents) {
  constexpr int64_t causal_from_top_left = 1;
  const auto& [queries, keys, values] = documents.parts;
  const auto results = at::_efficient_attention_forward(
      by_token(queries).unsqueeze(0), by_token(keys).unsqueeze(0), by_token(values).unsqueeze(0),
      /*bias=*/std::nullopt, documents.query_starts, documents.key_starts,
      documents.most_tokens(queries), documents.most_tokens(keys), documents.dropout,
      causal_from_top_left, /*compute_log_sumexp=*/true, documents.scale);
  return by_head(std::get<0>(results).squeeze(0), queries);
}

}  // namespace trainer::cuda
