// Trains on a loss without counting it in the one that is reported.
#pragma once

#include <vector>

#include <trainer/sdk/ops/backward.h>

namespace trainer::models {

/// The result has the value of `loss`, and its backward pass also gives `gradient` to `hidden`.
inline at::Tensor with_hidden_loss(const at::Tensor& loss, const at::Tensor& hidden,
                                   const at::Tensor& gradient) {
  if (!sdk::needs_backward({hidden}, {})) {
    return loss;
  }
  at::Tensor reported = loss.tensor_data();
  sdk::attach_backward({loss, hidden}, {reported},
                       [gradient](const std::vector<at::Tensor>& gradients) {
                         return std::vector{gradients[0], gradient};
                       });
  return reported;
}

}  // namespace trainer::models
