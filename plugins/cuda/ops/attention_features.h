// Attention with a window, a soft cap or sinks, which LibTorch's general call does not have.
#pragma once

#include "engine.h"

namespace trainer::cuda {

inline bool has_features(const sdk::Attention& op) {
  return op.window > 0 || op.softcap != 0 || op.sinks.defined();
}

/// What the three ops of attention all support.
inline OpFeatures attention_features(OpFeatures more = {}) {
  more.insert(more.end(), {sdk::Attention::window_feature, sdk::softcap_feature,
                           sdk::Attention::sinks_feature, sdk::Attention::partial_rotary_feature});
  return more;
}

/// As `Attention::mix`, for keys that begin with the sequences. It runs on FlashAttention if that
/// serves, and otherwise in tiles.
at::Tensor attend_with_features(const Engine& engine, const sdk::Attention& op,
                                const sdk::SplitHeads& parts, const sdk::ScoreBlock& block);

/// As `Attention::mix`, but it holds the scores of only some queries at a time, and keeps none.
at::Tensor attend_in_tiles(const sdk::Attention& op, const sdk::SplitHeads& parts,
                           const sdk::ScoreBlock& block);

}  // namespace trainer::cuda
