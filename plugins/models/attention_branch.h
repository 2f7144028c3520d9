// A layer's attention, from its normalised input to the branch that it adds.
#pragma once

#include <optional>
#include <string>

#include "modules.h"
#include "rotary.h"

namespace trainer::models {

class AttentionBranch {
 public:
  /// `rotary` is null for a layer without rotary positions, and `window` 0 for one that sees all.
  AttentionBranch(const BlockModules& modules, RotaryTable* rotary, int64_t window);

  at::Tensor operator()(const at::Tensor& input, const Pass& pass,
                        const sdk::Remake& remake_input) const;

 private:
  at::Tensor attend(const at::Tensor& qkv, const Pass& pass) const;
  /// Ministral 3's growth of the queries with their position. It commutes with the rotation.
  at::Tensor with_grown_queries(const at::Tensor& qkv, int64_t query_width, const Pass& pass) const;

  const DecoderConfig* config_;
  RotaryTable* rotary_;
  int64_t window_;
  bool grows_queries_;
  std::string name_;
  /// A LinearLayer or a LatentProjection.
  Branch qkv_;
  std::optional<sdk::NormLayer> query_norm_;
  std::optional<sdk::NormLayer> key_norm_;
  Parameter* sinks_;
  sdk::LinearLayer output_;
};

}  // namespace trainer::models
