#include "mlp_branch.h"

#include <ATen/ops/cat.h>
#include <c10/core/GradMode.h>

#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer::models {
namespace {

sdk::ActivationKind activation_named(const std::string& name) {
  if (name == "gelu") {
    return sdk::ActivationKind::gelu;
  }
  if (name == "gelu_tanh") {
    return sdk::ActivationKind::gelu_tanh;
  }
  return name == "relu" ? sdk::ActivationKind::relu : sdk::ActivationKind::silu;
}

}  // namespace

sdk::Activation activation_of(const DecoderConfig& config, const at::Tensor& hidden) {
  return {hidden, activation_named(config.activation), config.arch.gated_mlp};
}

MlpBranch::MlpBranch(const BlockModules& modules)
    : config_(&modules.config),
      block_(&modules.block),
      has_long_sequences_(is_long(modules.graph.sequence_length())),
      activation_name_(modules.block.name + ".mlp.activation"),
      input_(modules.input(Role::mlp_input, {Part::mlp_gate, Part::mlp_up})),
      output_(modules.output(Role::mlp_output, Part::mlp_down)) {}

at::Tensor MlpBranch::operator()(const at::Tensor& normed, const Pass& pass,
                                 const sdk::Remake& renormalise) const {
  // Chunks change the order of the gradients' sums, so they do not depend on what is recomputed.
  // Dropout and the debugging tools need to know each token's place.
  const bool is_chunked = has_long_sequences_ &&
                          normed.numel() > mlp_chunk_tokens * normed.size(-1) &&
                          input_.is_deterministic() && output_.is_deterministic() && !pass.show;
  return is_chunked ? in_chunks(normed, pass) : at_once(normed, pass, renormalise);
}

at::Tensor MlpBranch::in_chunks(const at::Tensor& normed, const Pass& pass) const {
  const bool saves_memory = block_->recompute && c10::GradMode::is_enabled();
  Tensors outputs;
  for (const at::Tensor& chunk :
       normed.reshape({1, -1, normed.size(-1)}).split(mlp_chunk_tokens, 1)) {
    outputs.push_back(saves_memory ? checkpointed(chunk, pass) : at_once(chunk, pass, {}));
  }
  return at::cat(outputs, 1).view(normed.sizes());
}

at::Tensor MlpBranch::checkpointed(const at::Tensor& chunk, const Pass& pass) const {
  at::Tensor output;
  {
    const c10::AutoGradMode without_graph(false);
    output = at_once(chunk.variable_data(), pass, {});
  }
  sdk::attach_backward(
      {chunk}, {output},
      [mlp = *this, pass, input = chunk.variable_data()](const Tensors& gradients) {
        const c10::AutoGradMode with_graph(true);
        mlp.at_once(input.requires_grad_(true), pass, {}).backward(gradients[0]);
        return Tensors{input.grad()};
      });
  return output;
}

at::Tensor MlpBranch::at_once(const at::Tensor& normed, const Pass& pass,
                              const sdk::Remake& renormalise) const {
  // An activation that is recomputed must come from the same kernel both times.
  const bool may_fuse = !config_->arch.gated_mlp && config_->recompute != Recompute::cheap;
  const at::Tensor hidden =
      input_(normed, pass, renormalise,
             may_fuse ? std::optional(activation_named(config_->activation)) : std::nullopt);
  const at::Tensor active = pass.ops->run(activation_of(*config_, hidden));
  if (pass.show) {
    pass.show({.name = activation_name_, .tensor = active, .is_part = true});
  }
  return output_(active, pass, reactivate(hidden, pass));
}

sdk::Remake MlpBranch::reactivate(const at::Tensor& hidden, const Pass& pass) const {
  if (config_->recompute != Recompute::cheap) {
    return {};
  }
  return [&pass, op = activation_of(*config_, hidden.detach())] { return pass.ops->run(op); };
}

}  // namespace trainer::models
