// Runs a block in an autograd graph of its own. The gaps between the graphs are where the host
// recomputes, gathers weights, sums gradients and changes stages.
#pragma once

#include <memory>

#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/model.h>

namespace trainer {

Tensors run_without_graph(const Block& block, const Tensors& inputs, Backend& backend,
                          const Pass& pass);

/// What one block's forward leaves for its backward.
class BlockRecord {
 public:
  BlockRecord(const Block& block, bool inputs_need_gradients)
      : block_(&block), inputs_need_gradients_(inputs_need_gradients) {}

  Tensors forward(Tensors inputs, Backend& backend, const Pass& pass, bool recompute);
  /// Takes the gradients of the outputs, and gives those of the inputs.
  Tensors backward(Tensors gradients, Backend& backend, const Pass& pass);

 private:
  Tensors forward_with_graph(Tensors inputs, Backend& backend, const Pass& pass);

  const Block* block_;
  bool inputs_need_gradients_;
  Tensors kept_inputs_;
  at::Tensor root_;
  std::shared_ptr<Tensors> input_gradients_ = std::make_shared<Tensors>();
  std::shared_ptr<Tensors> output_gradients_ = std::make_shared<Tensors>();
};

}  // namespace trainer
