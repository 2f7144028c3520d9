// Runs a model's blocks, each in an autograd graph of its own. The gaps between the graphs are
// where the host recomputes, and where it can gather weights and reduce gradients.
#pragma once

#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/model.h>

namespace trainer {

/// The last block's output, outside autograd.
at::Tensor run_forward(const ModelGraph& graph, Backend& backend, const Pass& pass);

/// Also sends `pass.loss_gradient` back through the blocks. Returns the summed loss.
at::Tensor run_forward_and_backward(const ModelGraph& graph, Backend& backend, const Pass& pass);

}  // namespace trainer
