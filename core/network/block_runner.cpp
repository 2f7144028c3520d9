#include "network/block_runner.h"

#include <algorithm>
#include <format>
#include <utility>

#include <c10/core/GradMode.h>

#include <trainer/api/trace.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer {
namespace {

Tensors call(const Block& block, const Tensors& inputs, Backend& backend, const Pass& pass) {
  const TraceSpan span(block.name);
  Tensors outputs;
  backend.autocast([&] { outputs = block.forward(inputs, pass); });
  for (size_t index = 0; pass.show && index < outputs.size(); ++index) {
    pass.show({outputs.size() == 1 ? block.name : std::format("{}.output{}", block.name, index),
               outputs[index]});
  }
  return outputs;
}

}  // namespace

Tensors run_without_graph(const Block& block, const Tensors& inputs, Backend& backend,
                          const Pass& pass) {
  const c10::AutoGradMode no_graph(false);
  return call(block, inputs, backend, pass);
}

Tensors BlockRecord::forward(Tensors inputs, Backend& backend, const Pass& pass, bool recompute) {
  if (!recompute) {
    return forward_with_graph(std::move(inputs), backend, pass);
  }
  kept_inputs_ = std::move(inputs);
  return run_without_graph(*block_, kept_inputs_, backend, pass);
}

Tensors BlockRecord::backward(Tensors gradients, Backend& backend, const Pass& pass) {
  if (std::ranges::none_of(gradients, &at::Tensor::defined)) {
    return {};
  }
  const TraceSpan span(block_->name);
  if (!root_.defined()) {
    Pass again = pass;
    again.add_metric = [](std::string_view, const at::Tensor&) {};
    forward_with_graph(std::move(kept_inputs_), backend, again);
  }
  *output_gradients_ = std::move(gradients);
  std::exchange(root_, {}).backward(pass.loss_gradient);
  return std::move(*input_gradients_);
}

// The graph is closed at both ends by nodes that only hand gradients over. Unlike leaves, they
// neither copy a gradient nor keep the block's inputs and outputs alive.
Tensors BlockRecord::forward_with_graph(Tensors inputs, Backend& backend, const Pass& pass) {
  const c10::AutoGradMode with_graph(true);
  input_gradients_->assign(inputs.size(), {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) {
      continue;
    }
    inputs[i] = inputs[i].tensor_data();
    if (inputs_need_gradients_ && inputs[i].is_floating_point()) {
      sdk::attach_backward({}, {inputs[i]}, [to = input_gradients_, i](const Tensors& gradient) {
        (*to)[i] = gradient[0];
        return Tensors();
      });
    }
  }
  Tensors outputs = call(*block_, inputs, backend, pass);
  root_ = pass.loss_gradient.tensor_data();
  sdk::attach_backward(outputs, {root_},
                       [from = output_gradients_](const Tensors&) { return std::move(*from); });
  return outputs;
}

}  // namespace trainer
