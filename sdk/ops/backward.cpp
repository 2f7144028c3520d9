#include <trainer/sdk/ops/backward.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include <torch/csrc/autograd/function.h>

#include <trainer/api/trace.h>

namespace trainer::sdk {
namespace {

namespace autograd = torch::autograd;

// A bare node costs a fraction of what torch::autograd::Function does for each call.
class ClosureNode final : public autograd::Node {
 public:
  explicit ClosureNode(Backward backward) : backward_(std::move(backward)) {
    if (const Tracer* tracer = Tracer::active()) {
      traced_as_ = std::string(tracer->current()) + " backward";
    }
  }

  std::string name() const override { return "trainer::sdk::attach_backward"; }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (!backward_) {
      throw std::logic_error("a fused op's backward pass can run only once");
    }
    const TraceSpan span(traced_as_);
    return std::exchange(backward_, nullptr)(gradients);
  }

  Backward backward_;
  std::string traced_as_;
};

// LibTorch versions differ in how they own nodes.
template <class Pointer = decltype(autograd::Edge::function), class Node = ClosureNode>
Pointer make_node(Backward backward) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<Node>(std::move(backward));
  } else {
    return c10::make_intrusive<Node>(std::move(backward));
  }
}

}  // namespace

void attach_backward(const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& outputs,
                     Backward backward) {
  const auto node = make_node(std::move(backward));
  node->set_next_edges(autograd::collect_next_edges(inputs));
  for (const at::Tensor& output : outputs) {
    autograd::impl::set_gradient_edge(output, {node, node->add_input_metadata(output)});
  }
}

bool needs_backward(std::initializer_list<at::Tensor> inputs,
                    std::initializer_list<const Parameter*> parameters) {
  const auto tracked = [](const at::Tensor& input) {
    return input.defined() && input.requires_grad();
  };
  const auto trained = [](const Parameter* parameter) {
    return parameter != nullptr && parameter->trainable();
  };
  return c10::GradMode::is_enabled() &&
         (std::ranges::any_of(inputs, tracked) || std::ranges::any_of(parameters, trained));
}

}  // namespace trainer::sdk
