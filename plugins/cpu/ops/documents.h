// Finds the documents of a micro-batch, for the kernels in which tokens meet.
#pragma once

#include <vector>

#include "tensors.h"

namespace trainer::cpu {

using Documents = std::vector<Document>;

inline bool segments_fit(const at::Tensor& segments, const at::Tensor& activations) {
  return !segments.defined() || is_dense(segments, at::kLong, token_sizes(activations));
}

/// Where each run of equal ids lies. `sizes` is [B, T], and without ids each sequence is one run.
inline Documents documents_of(const at::Tensor& segments, at::IntArrayRef sizes) {
  const int64_t* ids = segments.defined() ? segments.const_data_ptr<int64_t>() : nullptr;
  Documents documents;
  for (int64_t first = 0, end = 0; first < sizes[0] * sizes[1]; first = end) {
    const int64_t row_end = ((first / sizes[1]) + 1) * sizes[1];
    end = ids == nullptr ? row_end : first + 1;
    while (end < row_end && ids[end] == ids[first]) {
      ++end;
    }
    documents.push_back({.first_token = first, .tokens = end - first});
  }
  return documents;
}

}  // namespace trainer::cpu
