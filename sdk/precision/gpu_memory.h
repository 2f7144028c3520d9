// What the ops take on a GPU beside the state, for the cuda backend and for plans made without it.
#pragma once

#include <algorithm>

#include <trainer/api/tensor/backend.h>

namespace trainer::sdk {

/// The most tokens whose logits the head holds at a time. Shorter chunks slow the matmuls down, and
/// longer ones only take memory.
inline int64_t gpu_tokens_per_chunk(int64_t vocabulary) {
  constexpr int64_t least_tokens = 4096;
  constexpr int64_t most_logits = int64_t{1} << 29U;
  return std::max<int64_t>(1, most_logits / vocabulary / least_tokens) * least_tokens;
}

inline size_t gpu_working_bytes(const Workload& workload) {
  const int64_t tokens = std::min(workload.tokens, gpu_tokens_per_chunk(workload.vocabulary));
  const int64_t shadows = workload.dtype == at::kFloat ? 0 : workload.multiplied_weights;
  return (((tokens * workload.vocabulary) + shadows) * c10::elementSize(workload.dtype)) +
         workload.quantized_weights;
}

}  // namespace trainer::sdk
