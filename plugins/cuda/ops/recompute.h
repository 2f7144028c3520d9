// Differentiates plain ATen code by running it again, so that the forward pass keeps none of its
// intermediate tensors.
#pragma once

#include <functional>

#include <c10/core/GradMode.h>

#include "engine.h"

namespace trainer::cuda {

using PlainCode = std::function<at::Tensor(const Tensors& inputs)>;

/// Returns the gradient of each input that is defined.
inline Tensors gradients_of(const PlainCode& code, Tensors inputs, const at::Tensor& of_output) {
  const c10::AutoGradMode with_graph(true);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (at::Tensor& input : inputs) {
    input = input.defined() ? input.variable_data().requires_grad_(true) : input;
  }
  code(inputs).backward(of_output);
  for (at::Tensor& input : inputs) {
    input = input.defined() ? input.grad() : input;
  }
  return inputs;
}

/// Without their history in autograd.
inline Tensors data_of_all(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    tensor = tensor.defined() ? tensor.tensor_data() : tensor;
  }
  return tensors;
}

}  // namespace trainer::cuda
