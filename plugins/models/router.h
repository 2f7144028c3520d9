// Chooses the experts of each token, and their gates.
#pragma once

#include "modules.h"

namespace trainer::models {

struct RouterChoice {
  /// fp32 [B, T, E]. The probabilities are the scores divided by their sum.
  at::Tensor logits;
  at::Tensor probabilities;
  /// int64 and fp32 [B, T, the active experts]
  at::Tensor chosen;
  at::Tensor gates;
};

class Router {
 public:
  explicit Router(const BlockModules& modules);

  /// It works in fp32, since rounding would make ties of close scores.
  RouterChoice operator()(const at::Tensor& normed, const Pass& pass) const;

 private:
  at::Tensor choose(const at::Tensor& scores) const;
  /// The same gates, whose backward pass adds each expert's excess of targets to the bias's
  /// gradient.
  at::Tensor reporting_load(const at::Tensor& gates, const at::Tensor& chosen,
                            const Batch& batch) const;

  const sdk::Mixture* mixture_;
  sdk::LinearLayer projection_;
  Parameter* choice_bias_ = nullptr;
};

}  // namespace trainer::models
