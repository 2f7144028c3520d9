// Continues many prompts at once, with a KV cache.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <trainer/api/sampling.h>

#include "assembly/assembly.h"

namespace trainer {

struct BatchGeneration {
  Sampler sampler;
  std::vector<int64_t> end_tokens;
  /// The most sequences that a worker has under way.
  int64_t batch_size = 1;
};

/// Every worker calls it with the same requests, takes its share, and gets all results. A request
/// also ends once the model has seen a whole sequence length, which no prompt may exceed.
std::vector<GeneratedTokens> generate_batch(const Assembly& assembly,
                                            std::span<const GenerationRequest> requests,
                                            const BatchGeneration& how);

}  // namespace trainer
