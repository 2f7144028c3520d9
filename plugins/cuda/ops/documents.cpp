#include "documents.h"

#include <ATen/ops/_flash_attention_forward.h>

namespace trainer::cuda {

// cuDNN's call for documents gives wrong gradients. So does this one if a document exceeds the
// maximum length that it is given, so it is given the length of a whole sequence.
at::Tensor flash_documents(const Documents& documents) {
  const auto by_token = [](const at::Tensor& part) { return part.transpose(1, 2).flatten(0, 1); };
  const auto& [queries, keys, values] = documents.parts;
  const at::Tensor mixed = std::get<0>(at::_flash_attention_forward(
      by_token(queries), by_token(keys), by_token(values), documents.query_starts,
      documents.key_starts, queries.size(2), keys.size(2), documents.dropout, /*is_causal=*/true,
      /*return_debug_mask=*/false, documents.scale));
  return mixed.unflatten(0, {-1, queries.size(2)}).transpose(1, 2);
}

}  // namespace trainer::cuda
