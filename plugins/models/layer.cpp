#include "layer.h"

#include <cmath>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/op_table.h>

namespace trainer::models {
namespace {

using sdk::DropoutMask;
using sdk::LinearLayer;
using sdk::NormLayer;

// Scaled down so that the stream's variance does not grow with depth.
LinearLayer::Spec output_spec(const DecoderConfig& config, Role role, std::string name,
                              int64_t inputs) {
  const double ratio = role == Role::mlp_output ? config.mup.mlp_ratio : config.mup.width_ratio;
  const std::optional<double>& own =
      role == Role::mlp_output ? config.mlp_output_std : config.output_std;
  const double deviation =
      own ? *own / std::sqrt(ratio)
          : config.deviation(inputs, 2 * static_cast<double>(config.layers) * ratio);
  return {{{std::move(name), config.width}},
          inputs,
          role,
          config.other_biases,
          sdk::normal(deviation),
          1,
          1 / ratio};
}

std::vector<LinearLayer::Projection> mlp_projections(const DecoderConfig& config,
                                                     const std::string& prefix) {
  const LinearLayer::Projection up{prefix + ".up_proj", config.mlp_width};
  if (config.is_llama()) {
    return {{prefix + ".gate_proj", config.mlp_width}, up};
  }
  return {up};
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

std::optional<NormLayer> head_norm(ModelGraph& graph, Block& block, const std::string& name,
                                   const DecoderConfig& config) {
  if (!config.qk_norm) {
    return std::nullopt;
  }
  return NormLayer(graph, block, name,
                   {.kind = sdk::NormKind::rms,
                    .width = config.head_dim,
                    .eps = config.norm_eps,
                    .is_per_head = true});
}

}  // namespace

NormLayer::Spec norm_spec(const DecoderConfig& config) {
  return {.kind = config.is_llama() ? sdk::NormKind::rms : sdk::NormKind::layer,
          .width = config.width,
          .bias = config.other_biases && !config.is_llama(),
          .eps = config.norm_eps};
}

LinearLayer::Spec input_spec(const DecoderConfig& config, Role role, bool bias,
                             std::vector<LinearLayer::Projection> projections) {
  const double ratio = role == Role::head ? 1 : config.mup.width_ratio;
  return {.projections = std::move(projections),
          .inputs = config.width,
          .role = role,
          .bias = bias,
          .initializer = sdk::normal(config.deviation(config.width, ratio)),
          .split_axis = 0,
          .rate_scale = 1 / ratio};
}

sdk::AddNorm::Result enter_block(const NormLayer& norm, const Tensors& inputs,
                                 const std::string& block_name, const DecoderConfig& config,
                                 const Pass& pass) {
  return norm(inputs[0], inputs.size() > 1 ? inputs[1] : at::Tensor(),
              sdk::token_dropout(block_name, config.dropout, config.width, pass), pass);
}

const at::Tensor& RotaryTable::on(c10::Device device) {
  if (!table_.defined()) {
    const at::Tensor angles =
        at::arange(positions_, at::kDouble).outer(at::tensor(frequencies_, at::kDouble));
    table_ = at::cat({angles.cos(), angles.sin()}, 1).to(device, at::kFloat);
  }
  return table_;
}

Layer::Layer(ModelGraph& graph, Block& block, const DecoderConfig& config, RotaryTable* rotary)
    : config_(&config),
      rotary_(rotary),
      name_(block.name),
      attention_name_(name_ + ".self_attn"),
      mlp_name_(name_ + ".mlp"),
      activation_(activation_named(config.activation)),
      attention_norm_(graph, block, name_ + ".input_layernorm", norm_spec(config)),
      qkv_(graph, block,
           input_spec(config, Role::attention, config.qkv_bias,
                      {{attention_name_ + ".q_proj", config.heads * config.head_dim,
                        sdk::normal(config.query_gain *
                                    config.deviation(config.width, config.mup.width_ratio))},
                       {attention_name_ + ".k_proj", config.kv_heads * config.head_dim},
                       {attention_name_ + ".v_proj", config.kv_heads * config.head_dim}})),
      query_norm_(head_norm(graph, block, attention_name_ + ".q_norm", config)),
      key_norm_(head_norm(graph, block, attention_name_ + ".k_norm", config)),
      attention_output_(graph, block,
                        output_spec(config, Role::attention, attention_name_ + ".o_proj",
                                    config.heads * config.head_dim)),
      mlp_norm_(graph, block, name_ + ".post_attention_layernorm", norm_spec(config)),
      mlp_input_(graph, block,
                 input_spec(config, Role::mlp_input, config.other_biases,
                            mlp_projections(config, mlp_name_))),
      mlp_output_(
          graph, block,
          output_spec(config, Role::mlp_output, mlp_name_ + ".down_proj", config.mlp_width)) {}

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
  const at::Tensor hidden =
      mlp_input_(middle.normed, pass, renormalise(mlp_norm_, middle.residual, pass));
  const at::Tensor active = activate(hidden, pass);
  if (pass.show) {
    pass.show({.name = mlp_name_ + ".activation", .tensor = active, .is_part = true});
  }
  return {middle.residual, mlp_output_(active, pass, reactivate(hidden, pass))};
}

at::Tensor Layer::attend(const at::Tensor& qkv, const Pass& pass) const {
  const int parts = pass.tensor_workers->size();
  return sdk::attend({.qkv = normalise_heads(qkv, pass),
                      .heads = config_->heads / parts,
                      .kv_heads = config_->kv_heads / parts,
                      .head_dim = config_->head_dim,
                      .rotary = rotary_ != nullptr ? rotary_->on(qkv.device()) : at::Tensor(),
                      .dropout = DropoutMask::at_site(attention_name_, config_->dropout, pass),
                      .scale = config_->scales.scores},
                     pass);
}

at::Tensor Layer::normalise_heads(const at::Tensor& qkv, const Pass& pass) const {
  if (!query_norm_ || !key_norm_) {
    return qkv;
  }
  const int64_t kv_width = config_->kv_heads / pass.tensor_workers->size() * config_->head_dim;
  const auto parts = qkv.split_with_sizes({qkv.size(2) - (2 * kv_width), kv_width, kv_width}, 2);
  return at::cat(
      {query_norm_->per_head(parts[0], pass), key_norm_->per_head(parts[1], pass), parts[2]}, 2);
}

at::Tensor Layer::activate(const at::Tensor& hidden, const Pass& pass) const {
  return pass.ops->run(sdk::Activation{hidden, activation_, config_->is_llama()});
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
