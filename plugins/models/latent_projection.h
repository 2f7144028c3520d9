// The queries, keys and values of multi-head latent attention, laid out for the ordinary kernels.
#pragma once

#include <optional>

#include "modules.h"

namespace trainer::models {

class LatentProjection {
 public:
  explicit LatentProjection(const BlockModules& modules);

  /// Gives `Attention::qkv`. In each head the channels that rotate come first, and zeros pad the
  /// values to the width of the keys.
  at::Tensor operator()(const at::Tensor& input, const Pass& pass,
                        const sdk::Remake& remake_input) const;

 private:
  /// Puts the first channels of all pairs before the second ones.
  at::Tensor in_halves(const at::Tensor& rotating) const;

  const DecoderConfig* config_;
  std::optional<sdk::LinearLayer> query_down_;
  std::optional<sdk::NormLayer> query_norm_;
  sdk::LinearLayer key_value_down_;
  sdk::NormLayer key_value_norm_;
  sdk::LinearLayer key_value_up_;
  sdk::LinearLayer query_;
};

}  // namespace trainer::models
