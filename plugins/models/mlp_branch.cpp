#include "mlp_branch.h"

#include <trainer/api/tensor/op_table.h>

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
      activation_name_(modules.block.name + ".mlp.activation"),
      input_(modules.input(Role::mlp_input, {Part::mlp_gate, Part::mlp_up})),
      output_(modules.output(Role::mlp_output, Part::mlp_down)) {}

at::Tensor MlpBranch::operator()(const at::Tensor& normed, const Pass& pass,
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
