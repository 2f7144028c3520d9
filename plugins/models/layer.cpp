#include "layer.h"

#include <algorithm>
#include <cmath>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/op_table.h>

namespace trainer::models {
namespace {

using sdk::DropoutMask;
using sdk::LinearLayer;
using sdk::NormLayer;

// Scaled down so that the stream's variance does not grow with depth.
LinearLayer::Spec output_spec(const DecoderConfig& config, Role role,
                              const sdk::DecoderModule& module) {
  const int64_t inputs = module.shape[1];
  const double ratio = role == Role::mlp_output ? config.mlp_ratio : config.width_ratio;
  const std::optional<double>& own =
      role == Role::mlp_output ? config.mlp_output_std : config.output_std;
  const double initial_std =
      own ? *own / std::sqrt(ratio)
          : config.initial_std(inputs, 2 * static_cast<double>(config.layers) * ratio);
  return {.projections = {{module.name, module.shape[0]}},
          .inputs = inputs,
          .role = role,
          .bias = module.has_bias,
          .initializer = sdk::normal(initial_std),
          .split_axis = 1,
          .rate_scale = 1 / ratio};
}

sdk::ActivationKind activation_named(const std::string& name) {
  if (name == "gelu") {
    return sdk::ActivationKind::gelu;
  }
  if (name == "gelu_tanh") {
    return sdk::ActivationKind::gelu_tanh;
  }
  return name == "relu" ? sdk::ActivationKind::relu : sdk::ActivationKind::silu;
}

std::optional<NormLayer> declare_if_present(ModelGraph& graph, Block& block,
                                            const DecoderConfig& config,
                                            const sdk::DecoderModules& modules, Part norm) {
  return modules.contains(norm)
             ? std::optional(declare_norm(graph, block, config, modules.at(norm)))
             : std::nullopt;
}

}  // namespace

NormLayer declare_norm(ModelGraph& graph, Block& block, const DecoderConfig& config,
                       const sdk::DecoderModule& module) {
  const bool is_rms = config.arch.norm == sdk::Architecture::Norm::rms;
  return NormLayer(graph, block, module.name,
                   {.kind = is_rms ? sdk::NormKind::rms : sdk::NormKind::layer,
                    .width = module.shape[0],
                    .bias = module.has_bias,
                    .eps = config.norm_eps,
                    .is_per_head = module.part == Part::query_norm || module.part == Part::key_norm,
                    .keeps_sum = config.recompute == Recompute::cheap &&
                                 (module.part == Part::norm_before_attention ||
                                  module.part == Part::norm_before_mlp)});
}

LinearLayer::Spec input_spec(const DecoderConfig& config, Role role,
                             const sdk::DecoderModules& modules,
                             std::initializer_list<Part> parts) {
  const double ratio = role == Role::head ? 1 : config.width_ratio;
  LinearLayer::Spec spec{
      .inputs = config.width, .role = role, .split_axis = 0, .rate_scale = 1 / ratio};
  for (const auto& [part, module] : modules) {
    if (std::ranges::count(parts, part) > 0) {
      const double gain = part == Part::query ? config.query_gain : 1;
      spec.projections.push_back({module.name, module.shape[0],
                                  sdk::normal(gain * config.initial_std(config.width, ratio))});
      spec.bias = module.has_bias;
    }
  }
  return spec;
}

sdk::AddNorm::Result enter_block(const NormLayer& norm, const Tensors& inputs,
                                 const std::string& block_name, const DecoderConfig& config,
                                 const Pass& pass) {
  return norm(inputs[0], inputs.size() > 1 ? inputs[1] : at::Tensor(),
              sdk::token_dropout(block_name, config.dropout, config.width, pass), pass);
}

Layer::Layer(ModelGraph& graph, Block& block, const DecoderConfig& config,
             const sdk::DecoderModules& modules, RotaryTable* rotary)
    : config_(&config),
      rotary_(rotary),
      name_(block.name),
      attention_name_(name_ + ".self_attn"),
      mlp_name_(name_ + ".mlp"),
      activation_(activation_named(config.activation)),
      attention_norm_(declare_norm(graph, block, config, modules.at(Part::norm_before_attention))),
      qkv_(graph, block,
           input_spec(config, Role::attention, modules, {Part::query, Part::key, Part::value})),
      query_norm_(declare_if_present(graph, block, config, modules, Part::query_norm)),
      key_norm_(declare_if_present(graph, block, config, modules, Part::key_norm)),
      attention_output_(graph, block,
                        output_spec(config, Role::attention, modules.at(Part::attention_output))),
      mlp_norm_(declare_norm(graph, block, config, modules.at(Part::norm_before_mlp))),
      mlp_input_(graph, block,
                 input_spec(config, Role::mlp_input, modules, {Part::mlp_gate, Part::mlp_up})),
      mlp_output_(graph, block, output_spec(config, Role::mlp_output, modules.at(Part::mlp_down))) {
}

Tensors Layer::operator()(const Tensors& inputs, const Pass& pass) const {
  const auto entered = enter_block(attention_norm_, inputs, name_, *config_, pass);
  const at::Tensor qkv =
      qkv_(entered.normed, pass, renormalise(attention_norm_, entered.residual, pass));
  const at::Tensor heads = attend(qkv, pass);
  if (pass.show) {
    pass.show({.name = attention_name_ + ".heads", .tensor = heads, .is_part = true});
  }
  const at::Tensor attended = attention_output_(heads, pass);

  const auto middle =
      mlp_norm_(entered.residual, attended,
                sdk::token_dropout(mlp_name_, config_->dropout, config_->width, pass), pass);
  // An activation that is recomputed must come from the same kernel both times.
  const bool may_fuse = !config_->arch.gated_mlp && config_->recompute != Recompute::cheap;
  const at::Tensor hidden =
      mlp_input_(middle.normed, pass, renormalise(mlp_norm_, middle.residual, pass),
                 may_fuse ? std::optional(activation_) : std::nullopt);
  const at::Tensor active = activate(hidden, pass);
  if (pass.show) {
    pass.show({.name = mlp_name_ + ".activation", .tensor = active, .is_part = true});
  }
  return {middle.residual, mlp_output_(active, pass, reactivate(hidden, pass))};
}

at::Tensor Layer::attend(const at::Tensor& qkv, const Pass& pass) const {
  const int parts = pass.tensor_workers->size();
  const sdk::Attention op{.qkv = qkv,
                          .heads = config_->heads / parts,
                          .kv_heads = config_->kv_heads / parts,
                          .head_dim = config_->head_dim,
                          .rotary = rotary_ != nullptr ? rotary_->on(qkv.device()) : at::Tensor(),
                          .dropout = DropoutMask::at_site(attention_name_, config_->dropout, pass),
                          .scale = config_->multipliers.scores,
                          .may_overwrite_qkv = true};
  return query_norm_ && key_norm_ ? sdk::attend(op, *query_norm_, *key_norm_, pass)
                                  : sdk::attend(op, pass);
}

at::Tensor Layer::activate(const at::Tensor& hidden, const Pass& pass) const {
  return pass.ops->run(sdk::Activation{hidden, activation_, config_->arch.gated_mlp});
}

sdk::Remake Layer::renormalise(const NormLayer& norm, const at::Tensor& residual,
                               const Pass& pass) const {
  if (config_->recompute != Recompute::cheap) {
    return {};
  }
  return [&norm, &pass, kept = residual.detach()] { return norm(kept, {}, {}, pass).normed; };
}

sdk::Remake Layer::reactivate(const at::Tensor& hidden, const Pass& pass) const {
  if (config_->recompute != Recompute::cheap) {
    return {};
  }
  return [this, &pass, kept = hidden.detach()] { return activate(kept, pass); };
}

}  // namespace trainer::models
