// Declares the modules of a DecoderSpec as the SDK's layers, with their initial weights.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include <trainer/sdk/layers/layers.h>

#include "decoder_config.h"

namespace trainer::models {

using Part = sdk::DecoderPart;

/// Maps a normalised input. The last argument computes that again, as in `Linear::remake_input`.
using Branch = std::function<at::Tensor(const at::Tensor&, const Pass&, const sdk::Remake&)>;

/// The modules of one block, and where to declare them.
struct BlockModules {
  /// Nothing if the block lacks it.
  std::optional<sdk::NormLayer> norm_if_present(Part part) const;
  sdk::NormLayer norm(Part part) const;
  /// One fused projection that widens its input, made of those `parts` that the block has.
  sdk::LinearLayer input(Role role, std::initializer_list<Part> parts) const;
  /// The projection from a branch back to the residual stream.
  sdk::LinearLayer output(Role role, Part part) const;
  /// A projection of the residual stream that every tensor-parallel worker computes whole.
  sdk::LinearLayer unsplit_input(Role role, Part part) const;
  /// One projection of every expert. Tensor parallelism splits the experts' hidden width.
  Site& experts(Role role, Part part) const;
  /// A parameter that no layer owns, and whose first axis goes with the heads.
  Parameter* of_heads(Part part, Role role, Initializer initializer) const;

  ModelGraph& graph;
  Block& block;
  const DecoderConfig& config;
  sdk::DecoderModules modules;
};

inline at::Tensor scaled(const at::Tensor& values, double scale) {
  return scale == 1 ? values : values.mul(scale);
}

}  // namespace trainer::models
