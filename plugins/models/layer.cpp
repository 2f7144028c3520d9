#include "layer.h"

#include <trainer/api/tensor/op_table.h>

#include "attention_branch.h"
#include "delta_branch.h"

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

std::function<at::Tensor(const at::Tensor&, const Pass&, const sdk::Remake&)> declare_attention(
    const BlockModules& modules, sdk::LayerType type, RotaryTable* rotary) {
  if (type == sdk::LayerType::linear_attention) {
    return DeltaBranch(modules);
  }
  const bool slides = type == sdk::LayerType::sliding_attention;
  return AttentionBranch(modules, rotary, slides ? modules.config.sliding_window.value_or(0) : 0);
}

}  // namespace

sdk::AddNorm::Result add_branch(const std::optional<sdk::NormLayer>& norm, const Tensors& inputs,
                                const std::string& site, const DecoderConfig& config,
                                const Pass& pass) {
  const at::Tensor branch = inputs.size() > 1 ? inputs[1] : at::Tensor();
  const sdk::DropoutMask mask = sdk::token_dropout(site, config.dropout, config.width, pass);
  if (norm) {
    return (*norm)(inputs[0], branch, mask, pass);
  }
  at::Tensor sum = inputs[0];
  if (branch.defined()) {
    sum = sum.add(mask.active() ? pass.ops->run(sdk::Dropout{branch, mask}) : branch);
  }
  return {sum, sum.to(pass.dtype)};
}

Layer::Layer(const BlockModules& modules, sdk::LayerType type, RotaryTable* rotary)
    : config_(&modules.config),
      name_(modules.block.name),
      mlp_name_(name_ + ".mlp"),
      activation_(activation_named(config_->activation)),
      before_attention_(modules.norm_if_present(Part::norm_before_attention)),
      attention_(declare_attention(modules, type, rotary)),
      after_attention_(modules.norm_if_present(Part::norm_after_attention)),
      before_mlp_(modules.norm_if_present(Part::norm_before_mlp)),
      mlp_input_(modules.input(Role::mlp_input, {Part::mlp_gate, Part::mlp_up})),
      mlp_output_(modules.output(Role::mlp_output, Part::mlp_down)),
      after_mlp_(modules.norm_if_present(Part::norm_after_mlp)) {}

Tensors Layer::operator()(const Tensors& inputs, const Pass& pass) const {
  const auto entered = add_branch(before_attention_, inputs, name_, *config_, pass);
  const at::Tensor attended =
      attention_(entered.normed, pass, renormalise(before_attention_, entered.residual, pass));
  const auto middle =
      add_branch(before_mlp_, {entered.residual, finish(after_attention_, attended, pass)},
                 mlp_name_, *config_, pass);
  return {middle.residual, finish(after_mlp_, mlp(middle, pass), pass)};
}

at::Tensor Layer::mlp(const sdk::AddNorm::Result& entered, const Pass& pass) const {
  // An activation that is recomputed must come from the same kernel both times.
  const bool may_fuse = !config_->arch.gated_mlp && config_->recompute != Recompute::cheap;
  const at::Tensor hidden =
      mlp_input_(entered.normed, pass, renormalise(before_mlp_, entered.residual, pass),
                 may_fuse ? std::optional(activation_) : std::nullopt);
  const at::Tensor active = activate(hidden, pass);
  if (pass.show) {
    pass.show({.name = mlp_name_ + ".activation", .tensor = active, .is_part = true});
  }
  return mlp_output_(active, pass, reactivate(hidden, pass));
}

at::Tensor Layer::activate(const at::Tensor& hidden, const Pass& pass) const {
  return pass.ops->run(sdk::Activation{hidden, activation_, config_->arch.gated_mlp});
}

at::Tensor Layer::finish(const Norm& norm, const at::Tensor& branch, const Pass& pass) const {
  return scaled(norm ? (*norm)(branch.to(at::kFloat), {}, {}, pass).normed : branch,
                config_->multipliers.residuals);
}

sdk::Remake Layer::renormalise(const Norm& norm, const at::Tensor& residual,
                               const Pass& pass) const {
  if (config_->recompute != Recompute::cheap || !norm) {
    return {};
  }
  return [&layer = *norm, &pass, kept = residual.detach()] {
    return layer(kept, {}, {}, pass).normed;
  };
}

sdk::Remake Layer::reactivate(const at::Tensor& hidden, const Pass& pass) const {
  if (config_->recompute != Recompute::cheap) {
    return {};
  }
  return [this, &pass, kept = hidden.detach()] { return activate(kept, pass); };
}

}  // namespace trainer::models
