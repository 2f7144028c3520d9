// What is asked of generation, and what it gives.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace trainer {

/// How a token is chosen from logits, as in `transformers`: temperature, then top-k, then top-p.
struct Sampler {
  /// 0 always takes the likeliest token.
  double temperature = 0.8;
  /// Keeps so many of the likeliest tokens, and any that tie with the last. 0 keeps all.
  int64_t top_k = 0;
  /// Keeps the fewest of the likeliest tokens that have this share of the probability.
  double top_p = 1;
};

struct GenerationRequest {
  /// At least one token.
  std::vector<int64_t> prompt;
  int64_t most_tokens = 0;
  /// The random numbers of its tokens depend on this alone.
  uint64_t key = 0;
};

struct GeneratedTokens {
  std::vector<int64_t> tokens;
  /// Whether the last of them ends a text.
  bool has_ended = false;

  std::span<const int64_t> without_end() const {
    return std::span(tokens).first(tokens.size() - (has_ended ? 1 : 0));
  }
};

}  // namespace trainer
