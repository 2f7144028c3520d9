// A decoder-only transformer in GPT-2's or Llama's form, under Hugging Face's Llama names.
//
// A layer hands on its last branch beside the residual stream instead of adding it, so that the
// next norm can do both in one pass.
#include <cmath>
#include <format>
#include <memory>
#include <string>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>

#include "decoder_config.h"

namespace trainer::models {
namespace {

using sdk::DropoutMask;
using sdk::LinearLayer;
using sdk::NormLayer;

bool is_llama(const DecoderConfig& config) {
  return config.architecture == Architecture::llama;
}

NormLayer::Spec norm_spec(const DecoderConfig& config) {
  return {.kind = is_llama(config) ? sdk::NormKind::rms : sdk::NormKind::layer,
          .width = config.width,
          .bias = config.other_biases && !is_llama(config),
          .eps = config.norm_eps};
}

LinearLayer::Spec input_spec(const DecoderConfig& config, Role role, bool bias,
                             std::vector<LinearLayer::Projection> projections) {
  const double ratio = role == Role::head ? 1 : config.mup.width_ratio;
  return {.projections = std::move(projections),
          .inputs = config.width,
          .role = role,
          .bias = bias,
          .initializer = sdk::normal(config.init_std / std::sqrt(ratio)),
          .split_axis = 0,
          .rate_scale = 1 / ratio};
}

// Scaled down so that the stream's variance does not grow with depth.
LinearLayer::Spec output_spec(const DecoderConfig& config, Role role, std::string name,
                              int64_t inputs) {
  const double ratio = role == Role::mlp_output ? config.mup.mlp_ratio : config.mup.width_ratio;
  const double deviation =
      config.init_std / std::sqrt(2 * static_cast<double>(config.layers) * ratio);
  return {{{std::move(name), config.width}},
          inputs,
          role,
          config.other_biases,
          sdk::normal(deviation),
          1,
          1 / ratio};
}

at::Tensor scaled(const at::Tensor& values, double scale) {
  return scale == 1 ? values : values.mul(scale);
}

std::vector<LinearLayer::Projection> mlp_projections(const DecoderConfig& config,
                                                     const std::string& prefix) {
  const LinearLayer::Projection up{prefix + ".up_proj", config.mlp_width};
  if (is_llama(config)) {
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

// Adds the branch that the block before left, if there is one, and normalises.
sdk::AddNorm::Result enter_block(const NormLayer& norm, const Tensors& inputs,
                                 const std::string& block_name, const DecoderConfig& config,
                                 const Pass& pass) {
  return norm(inputs[0], inputs.size() > 1 ? inputs[1] : at::Tensor(),
              sdk::token_dropout(block_name, config.dropout, config.width, pass), pass);
}

// The `rotary` argument of attention, made on first use, when the device is known.
class RotaryTable {
 public:
  RotaryTable(const DecoderConfig& config, int64_t positions)
      : theta_(config.rope_theta), head_dim_(config.head_dim), positions_(positions) {}

  const at::Tensor& on(c10::Device device) {
    if (!table_.defined()) {
      const at::Tensor exponents = at::arange(0, head_dim_, 2, at::kDouble).div(-head_dim_);
      const at::Tensor angles =
          at::arange(positions_, at::kDouble).outer(at::pow(theta_, exponents));
      table_ = at::cat({angles.cos(), angles.sin()}, 1).to(device, at::kFloat);
    }
    return table_;
  }

 private:
  double theta_;
  int64_t head_dim_;
  int64_t positions_;
  at::Tensor table_;
};

class Layer {
 public:
  Layer(ModelGraph& graph, Block& block, const DecoderConfig& config, RotaryTable* rotary)
      : config_(&config),
        rotary_(rotary),
        name_(block.name),
        attention_name_(name_ + ".self_attn"),
        mlp_name_(name_ + ".mlp"),
        activation_(activation_named(config.activation)),
        attention_norm_(graph, block, name_ + ".input_layernorm", norm_spec(config)),
        qkv_(graph, block,
             input_spec(config, Role::attention, config.qkv_bias,
                        {{attention_name_ + ".q_proj", config.heads * config.head_dim},
                         {attention_name_ + ".k_proj", config.kv_heads * config.head_dim},
                         {attention_name_ + ".v_proj", config.kv_heads * config.head_dim}})),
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

  Tensors operator()(const Tensors& inputs, const Pass& pass) const {
    const auto entered = enter_block(attention_norm_, inputs, name_, *config_, pass);
    const at::Tensor qkv =
        qkv_(entered.normed, pass, renormalise(attention_norm_, entered.residual, pass));
    const at::Tensor attended = attention_output_(attend(qkv, pass), pass);

    const auto middle =
        mlp_norm_(entered.residual, attended,
                  sdk::token_dropout(mlp_name_, config_->dropout, config_->width, pass), pass);
    const at::Tensor hidden =
        mlp_input_(middle.normed, pass, renormalise(mlp_norm_, middle.residual, pass));
    return {middle.residual, mlp_output_(activate(hidden, pass), pass, reactivate(hidden, pass))};
  }

 private:
  at::Tensor attend(const at::Tensor& qkv, const Pass& pass) const {
    const int parts = pass.tensor_workers->size();
    return sdk::attend({.qkv = qkv,
                        .heads = config_->heads / parts,
                        .kv_heads = config_->kv_heads / parts,
                        .head_dim = config_->head_dim,
                        .rotary = rotary_ != nullptr ? rotary_->on(qkv.device()) : at::Tensor(),
                        .dropout = DropoutMask::at_site(attention_name_, config_->dropout, pass),
                        .scale = config_->mup.score_scale},
                       pass);
  }

  at::Tensor activate(const at::Tensor& hidden, const Pass& pass) const {
    return pass.ops->run(sdk::Activation{hidden, activation_, is_llama(*config_)});
  }

  // These two start from tensors that the backward pass keeps anyway.
  sdk::Remake renormalise(const NormLayer& norm, const at::Tensor& residual,
                          const Pass& pass) const {
    if (config_->recompute != Recompute::cheap) {
      return {};
    }
    return [&norm, &pass, kept = residual.detach()] { return norm(kept, {}, {}, pass).normed; };
  }

  sdk::Remake reactivate(const at::Tensor& hidden, const Pass& pass) const {
    if (config_->recompute != Recompute::cheap) {
      return {};
    }
    return [this, &pass, kept = hidden.detach()] { return activate(kept, pass); };
  }

  const DecoderConfig* config_;
  RotaryTable* rotary_;
  std::string name_;
  std::string attention_name_;
  std::string mlp_name_;
  sdk::ActivationKind activation_;
  NormLayer attention_norm_;
  LinearLayer qkv_;
  LinearLayer attention_output_;
  NormLayer mlp_norm_;
  LinearLayer mlp_input_;
  LinearLayer mlp_output_;
};

class Decoder final : public Model, public Replayable {
 public:
  static void declare_options(Options& options) { DecoderConfig::declare_options(options); }

  explicit Decoder(Options& options) : options_(&options), config_(options) {}

  void* query(std::string_view asked) noexcept override {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }

  int64_t vocab_size() const override { return config_.vocab_size; }

  BatchShape default_batch(c10::Device device) const override {
    const DefaultBatch& batch = device.is_cpu() ? config_.cpu_batch : config_.gpu_batch;
    return {batch.rows, batch.tokens};
  }

  void declare(ModelGraph& graph) override {
    const int64_t positions = config_.resolve_positions(*options_, graph.sequence_length());
    const int64_t parts = graph.allow_tensor_split();
    config_.check_split(*options_, parts);
    graph.allow_context_split();
    if (is_llama(config_)) {
      rotary_ = std::make_unique<RotaryTable>(config_, graph.sequence_length());
    }
    Parameter& token_table = declare_embedding(graph, positions);
    for (int64_t index = 0; index < config_.layers; ++index) {
      declare_layer(graph, index, parts);
    }
    declare_head(graph, token_table);
  }

 private:
  Parameter& declare_embedding(ModelGraph& graph, int64_t positions) const {
    Block& block = graph.add_block("embedding");
    std::optional<sdk::EmbeddingLayer::Table> position_table;
    if (!is_llama(config_)) {
      position_table = {"embed_positions", positions};
    }
    const sdk::EmbeddingLayer embed(graph, block, {"embed_tokens", config_.vocab_size},
                                    position_table, config_.width, sdk::normal(config_.init_std));
    block.forward = [this, embed, &block](const Tensors&, const Pass& pass) -> Tensors {
      const DropoutMask mask = sdk::token_dropout(block.name, config_.dropout, config_.width, pass);
      const at::Tensor embedded = scaled(embed(pass), config_.mup.embedding_scale);
      return {mask.active() ? pass.ops->run(sdk::Dropout{embedded, mask}) : embedded};
    };
    return embed.token_table();
  }

  void declare_layer(ModelGraph& graph, int64_t index, int64_t parts) const {
    Block& block = graph.add_block(std::format("layers.{}", index));
    block.forward = Layer(graph, block, config_, rotary_.get());
    block.recompute = config_.recompute == Recompute::layer;

    const int64_t attention = 2 * (config_.heads + config_.kv_heads) * config_.head_dim / parts;
    const int64_t hidden = (is_llama(config_) ? 2 : 1) * config_.mlp_width / parts;
    const int64_t cheap = (2 * config_.width) + (config_.mlp_width / parts);
    block.input_bytes_per_token = 2 * config_.width * sizeof(float);
    block.activation_bytes_per_token =
        block.input_bytes_per_token +
        ((attention + hidden + (config_.recompute == Recompute::cheap ? 0 : cheap)) *
         sizeof(float));
  }

  void declare_head(ModelGraph& graph, Parameter& token_table) const {
    Block& block = graph.add_block("head");
    const NormLayer norm(graph, block, "norm", norm_spec(config_));
    const LinearLayer head =
        config_.tie_embeddings
            ? LinearLayer(graph, block, "lm_head", token_table)
            : LinearLayer(graph, block,
                          input_spec(config_, Role::head, false, {{"lm_head", vocab_size()}}));
    block.forward = [this, norm, head, &block](const Tensors& inputs, const Pass& pass) -> Tensors {
      // The head has no bias, and its input is smaller than its logits.
      const at::Tensor normed = scaled(enter_block(norm, inputs, block.name, config_, pass).normed,
                                       config_.mup.logit_scale);
      return {pass.mode == Mode::predict ? head.logits(normed, pass)
                                         : head.cross_entropy(normed, pass)};
    };
    block.activation_bytes_per_token = 3 * config_.width * sizeof(float);
  }

  Options* options_;
  DecoderConfig config_;
  std::unique_ptr<RotaryTable> rotary_;
};

}  // namespace
}  // namespace trainer::models

TRAINER_PLUGIN(registry) {
  registry.add<trainer::models::Decoder>("decoder", "A GPT-2 or Llama style transformer");
}
