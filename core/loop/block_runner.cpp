#include "loop/block_runner.h"

#include <algorithm>
#include <format>
#include <memory>
#include <ranges>
#include <utility>

#include <c10/core/GradMode.h>

#include <trainer/api/error.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer {
namespace {

Tensors call(const Block& block, const Tensors& inputs, Backend& backend, const Pass& pass) {
  Tensors outputs;
  backend.autocast([&] { outputs = block.forward(inputs, pass); });
  return outputs;
}

Tensors call_without_graph(const Block& block, const Tensors& inputs, Backend& backend,
                           const Pass& pass) {
  const c10::AutoGradMode no_graph(false);
  return call(block, inputs, backend, pass);
}

at::Tensor final_output(const ModelGraph& graph, const Tensors& outputs, const Pass& pass) {
  const bool predicts = pass.mode == Mode::predict;
  if (outputs.size() != 1 || !outputs[0].defined() || outputs[0].dim() != (predicts ? 3 : 0)) {
    throw Error(std::format("the model's last block ({}) must return {}",
                            graph.blocks().empty() ? "it has none" : graph.blocks().back()->name,
                            predicts ? "logits [rows, tokens, vocabulary]" : "one scalar loss"));
  }
  return outputs[0].to(at::kFloat);
}

// What one block's forward leaves for its backward.
class BlockRecord {
 public:
  BlockRecord(const Block& block, bool inputs_need_gradients)
      : block_(&block), inputs_need_gradients_(inputs_need_gradients) {}

  Tensors forward(Tensors inputs, Backend& backend, const Pass& pass, bool recompute) {
    if (!recompute) {
      return forward_with_graph(std::move(inputs), backend, pass);
    }
    kept_inputs_ = std::move(inputs);
    return call_without_graph(*block_, kept_inputs_, backend, pass);
  }

  /// Takes the gradients of the outputs, and gives those of the inputs.
  Tensors backward(Tensors gradients, Backend& backend, const Pass& pass) {
    if (std::ranges::none_of(gradients, &at::Tensor::defined)) {
      return {};
    }
    if (!root_.defined()) {
      Pass again = pass;
      again.add_metric = [](std::string_view, const at::Tensor&) {};
      forward_with_graph(std::move(kept_inputs_), backend, again);
    }
    *output_gradients_ = std::move(gradients);
    std::exchange(root_, {}).backward(pass.loss_gradient);
    return std::move(*input_gradients_);
  }

 private:
  // The graph is closed at both ends by nodes that only hand gradients over. Unlike leaves, they
  // neither copy a gradient nor keep the block's inputs and outputs alive.
  Tensors forward_with_graph(Tensors inputs, Backend& backend, const Pass& pass) {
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

  const Block* block_;
  bool inputs_need_gradients_;
  Tensors kept_inputs_;
  at::Tensor root_;
  std::shared_ptr<Tensors> input_gradients_ = std::make_shared<Tensors>();
  std::shared_ptr<Tensors> output_gradients_ = std::make_shared<Tensors>();
};

}  // namespace

at::Tensor run_forward(const ModelGraph& graph, Backend& backend, const Pass& pass) {
  Tensors flowing;
  for (const Block* block : graph.blocks()) {
    flowing = call_without_graph(*block, flowing, backend, pass);
  }
  return final_output(graph, flowing, pass);
}

at::Tensor run_forward_and_backward(const ModelGraph& graph, Backend& backend, const Pass& pass) {
  const c10::AutoGradMode with_graph(true);
  std::vector<BlockRecord> records;
  Tensors flowing;
  bool trains_before = false;
  for (const Block* block : graph.blocks()) {
    // The last block's backward follows at once, so running it twice would save nothing.
    const bool recompute = block->recompute && block != graph.blocks().back();
    flowing = records.emplace_back(*block, trains_before)
                  .forward(std::move(flowing), backend, pass, recompute);
    trains_before = trains_before || std::ranges::any_of(block->parameters, &Parameter::trainable);
  }
  at::Tensor loss = final_output(graph, flowing, pass).detach();

  flowing = {pass.loss_gradient};
  for (BlockRecord& record : std::views::reverse(records)) {
    flowing = record.backward(std::move(flowing), backend, pass);
  }
  return loss;
}

}  // namespace trainer
