// The experts that a router chooses from, wherever the mesh has put them.
#pragma once

#include <vector>

#include <trainer/sdk/ops/experts.h>

#include "modules.h"

namespace trainer::models {

class RoutedExperts {
 public:
  explicit RoutedExperts(const BlockModules& modules);

  /// Sums the outputs of each token's experts, times their gates. `tokens` is [N, C], and the other
  /// two are [N, K]. In `chosen`, the number of experts stands for none.
  at::Tensor operator()(const at::Tensor& tokens, const at::Tensor& chosen, const at::Tensor& gates,
                        const Pass& pass) const;

 private:
  /// The same where `chosen` counts only this worker's experts.
  at::Tensor run_here(const at::Tensor& tokens, const at::Tensor& chosen, const at::Tensor& gates,
                      const Pass& pass) const;
  /// Sends each row to the worker that has its expert, and gives the outputs that come back.
  at::Tensor run_everywhere(const at::Tensor& rows, const at::Tensor& ends, const Pass& pass) const;

  const DecoderConfig* config_;
  std::vector<const Site*> inputs_;
  const Site* output_;
};

}  // namespace trainer::models
