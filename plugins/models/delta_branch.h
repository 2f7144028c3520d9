// A gated delta layer, as in Qwen3.5, from its normalised input to the branch that it adds.
#pragma once

#include <array>

#include <trainer/sdk/ops/gated_delta.h>

#include "modules.h"

namespace trainer::models {

class DeltaBranch {
 public:
  explicit DeltaBranch(const BlockModules& modules);

  at::Tensor operator()(const at::Tensor& input, const Pass& pass,
                        const sdk::Remake& remake_input) const;

 private:
  /// Takes and gives whole sequences. `gates` has the logits of β, and then those of the steps.
  at::Tensor recur(const at::Tensor& qkv, const at::Tensor& gates, const at::Tensor& segments,
                   const Pass& pass) const;

  const DecoderConfig* config_;
  sdk::LinearLayer qkv_;
  sdk::LinearLayer output_gate_;
  sdk::LinearLayer gates_;
  /// Of the queries, the keys and the values.
  std::array<Parameter*, 3> convolutions_;
  Parameter* log_rate_;
  Parameter* step_bias_;
  sdk::NormLayer norm_;
  sdk::LinearLayer output_;
};

}  // namespace trainer::models
