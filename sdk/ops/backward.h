// Lets a fused op take part in autograd without including LibTorch's autograd headers.
#pragma once

#include <functional>
#include <initializer_list>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/parameter.h>

namespace trainer::sdk {

/// Takes a gradient for each output, undefined where it went unused. Returns one for each input,
/// undefined where none is needed. It runs once, and what it captured is freed afterwards.
using Backward = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

/// Makes `outputs`, which were computed outside autograd, depend on `inputs`, which may be
/// undefined. `backward` must capture an output as `output.detach()`, or neither is ever freed.
void attach_backward(const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& outputs,
                     Backward backward);

/// Whether an op with these inputs and parameters needs a backward pass. Any may be absent.
bool needs_backward(std::initializer_list<at::Tensor> inputs,
                    std::initializer_list<const Parameter*> parameters);

}  // namespace trainer::sdk
