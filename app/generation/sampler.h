// Chooses a token from logits, as `transformers` does: temperature, then top-k, then top-p.
#pragma once

#include <cstdint>
#include <span>

namespace trainer {

struct Sampler {
  /// 0 always takes the likeliest token.
  double temperature = 0.8;
  /// Keeps so many of the likeliest tokens, and any that tie with the last. 0 keeps all.
  int64_t top_k = 0;
  /// Keeps the fewest of the likeliest tokens that have this share of the probability.
  double top_p = 1;

  /// `draw` is uniform in [0, 1). Throws Error if a logit is not finite.
  int64_t choose(std::span<const float> logits, double draw) const;
};

}  // namespace trainer
