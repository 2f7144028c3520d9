#include "layer.h"

#include <ATen/ops/cat.h>

#include <trainer/api/tensor/op_table.h>

#include "attention_branch.h"
#include "delta_branch.h"

namespace trainer::models {
namespace {

Branch declare_attention(const BlockModules& modules, sdk::LayerType type, RotaryTable* rotary) {
  if (type == sdk::LayerType::linear_attention) {
    return DeltaBranch(modules);
  }
  const bool slides = type == sdk::LayerType::sliding_attention;
  return AttentionBranch(modules, rotary, slides ? modules.config.sliding_window.value_or(0) : 0);
}

std::function<ExpertsBranch::Result(const at::Tensor&, const Pass&, const sdk::Remake&)>
declare_mlp(const BlockModules& modules) {
  if (modules.modules.contains(Part::router)) {
    return ExpertsBranch(modules);
  }
  return [mlp = MlpBranch(modules)](const auto&... arguments) {
    return ExpertsBranch::Result{mlp(arguments...)};
  };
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
      before_attention_(modules.norm_if_present(Part::norm_before_attention)),
      attention_(declare_attention(modules, type, rotary)),
      after_attention_(modules.norm_if_present(Part::norm_after_attention)),
      before_mlp_(modules.norm_if_present(Part::norm_before_mlp)),
      mlp_(declare_mlp(modules)),
      after_mlp_(modules.norm_if_present(Part::norm_after_mlp)) {}

Tensors Layer::operator()(const Tensors& inputs, const Pass& pass) const {
  const auto entered = add_branch(before_attention_, inputs, name_, *config_, pass);
  const at::Tensor attended =
      attention_(entered.normed, pass, renormalise(before_attention_, entered.residual, pass));
  const auto middle =
      add_branch(before_mlp_, {entered.residual, finish(after_attention_, attended, pass)},
                 mlp_name_, *config_, pass);
  const auto [output, usage] =
      mlp_(middle.normed, pass, renormalise(before_mlp_, middle.residual, pass));
  Tensors outputs{middle.residual, finish(after_mlp_, output, pass)};
  if (inputs.size() > 2) {
    outputs.push_back(usage.defined() ? at::cat({inputs[2], usage}, 1) : inputs[2]);
  } else if (usage.defined()) {
    outputs.push_back(usage);
  }
  return outputs;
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

}  // namespace trainer::models
