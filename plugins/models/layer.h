// One layer of the decoder, and the part that it shares with the head.
//
// A layer hands on its last branch beside the residual stream instead of adding it, so that the
// next norm can do both in one pass. After experts, a third tensor has their usage; see balance.h.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "experts_branch.h"
#include "modules.h"
#include "rotary.h"

namespace trainer::models {

/// Adds the branch that comes with the residual stream, if there is one, and normalises the sum.
/// Without a norm, `normed` is the sum in the run's precision. `site` names the dropout's mask.
sdk::AddNorm::Result add_branch(const std::optional<sdk::NormLayer>& norm, const Tensors& inputs,
                                const std::string& site, const DecoderConfig& config,
                                const Pass& pass);

class Layer {
 public:
  /// `rotary` is null for a layer without rotary positions.
  Layer(const BlockModules& modules, sdk::LayerType type, RotaryTable* rotary);

  Tensors operator()(const Tensors& inputs, const Pass& pass) const;

 private:
  using Norm = std::optional<sdk::NormLayer>;

  /// The branch as it is to be added to the residual stream.
  at::Tensor finish(const Norm& norm, const at::Tensor& branch, const Pass& pass) const;
  /// It starts from a tensor that the backward pass keeps anyway.
  sdk::Remake renormalise(const Norm& norm, const at::Tensor& residual, const Pass& pass) const;

  const DecoderConfig* config_;
  std::string name_;
  std::string mlp_name_;
  Norm before_attention_;
  /// An AttentionBranch or a DeltaBranch.
  Branch attention_;
  Norm after_attention_;
  Norm before_mlp_;
  /// An ExpertsBranch, or an MlpBranch, which has no usage.
  std::function<ExpertsBranch::Result(const at::Tensor&, const Pass&, const sdk::Remake&)> mlp_;
  Norm after_mlp_;
};

}  // namespace trainer::models
