// A decoder-only transformer in GPT-2's or Llama's form, under Hugging Face's Llama names.
#include <algorithm>
#include <format>
#include <memory>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>

#include "decoder_config.h"
#include "layer.h"

namespace trainer::models {
namespace {

at::Tensor scaled(const at::Tensor& values, double scale) {
  return scale == 1 ? values : values.mul(scale);
}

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
    return {batch.sequences, batch.tokens};
  }

  std::optional<int64_t> longest_default_sequence(
      std::optional<int64_t> trained_length) const override {
    const std::optional<int64_t> length =
        options_->has("max_positions") ? options_->integer("max_positions") : trained_length;
    return length && options_->has("sliding_window")
               ? std::min(*length, options_->integer("sliding_window"))
               : length;
  }

  void declare(ModelGraph& graph) override {
    config_.resolve_positions(*options_, graph.sequence_length());
    const int64_t parts = graph.allow_tensor_split();
    config_.check_split(*options_, parts);
    graph.allow_context_split();
    graph.allow_cache();
    graph.allow_joined_sequences();
    if (config_.dropout == 0) {
      graph.allow_shared_prefixes();
    }
    if (config_.arch.rotary) {
      rotary_ = std::make_unique<RotaryTable>(config_, graph.sequence_length());
    }
    const sdk::DecoderModules outer = config_.outer_modules();
    Parameter& token_table = declare_embedding(graph, outer);
    for (int64_t index = 0; index < config_.layers; ++index) {
      declare_layer(graph, index, parts);
    }
    declare_head(graph, outer, token_table);
  }

 private:
  Parameter& declare_embedding(ModelGraph& graph, const sdk::DecoderModules& outer) const {
    Block& block = graph.add_block("embedding");
    const auto table = [&](Part part) {
      return sdk::EmbeddingLayer::Table{outer.at(part).name, outer.at(part).shape[0]};
    };
    const sdk::EmbeddingLayer embed(
        graph, block, table(Part::token_embedding),
        config_.arch.rotary ? std::nullopt : std::optional(table(Part::position_embedding)),
        config_.width, sdk::normal(config_.embedding_std));
    block.forward = [this, embed, &block](const Tensors&, const Pass& pass) -> Tensors {
      const sdk::DropoutMask mask =
          sdk::token_dropout(block.name, config_.dropout, config_.width, pass);
      const at::Tensor embedded = scaled(embed(pass), config_.multipliers.embeddings);
      return {mask.active() ? pass.ops->run(sdk::Dropout{embedded, mask}) : embedded};
    };
    return embed.token_table();
  }

  void declare_layer(ModelGraph& graph, int64_t index, int64_t parts) const {
    Block& block = graph.add_block(std::format("layers.{}", index));
    block.forward = Layer(graph, block, config_, config_.layer_modules(index), rotary_.get());
    block.recompute = config_.recompute == Recompute::layer;

    const int64_t attention = 2 * (config_.heads + config_.kv_heads) * config_.head_dim / parts;
    const int64_t head_norms =
        config_.qk_norm ? (config_.heads + config_.kv_heads) * config_.head_dim / parts : 0;
    const int64_t hidden = (config_.arch.gated_mlp ? 2 : 1) * config_.mlp_width / parts;
    const int64_t cheap = (2 * config_.width) + (config_.mlp_width / parts);
    // Only the causal half of the scores and of their matmul with the values.
    block.other_flops_per_token = 2 * graph.sequence_length() * config_.heads * config_.head_dim;
    block.input_bytes_per_token = 2 * config_.width * sizeof(float);
    block.activation_bytes_per_token =
        block.input_bytes_per_token +
        ((attention + head_norms + hidden + (config_.recompute == Recompute::cheap ? 0 : cheap)) *
         sizeof(float));
  }

  void declare_head(ModelGraph& graph, const sdk::DecoderModules& outer,
                    Parameter& token_table) const {
    Block& block = graph.add_block("head");
    const sdk::NormLayer norm = declare_norm(graph, block, config_, outer.at(Part::final_norm));
    const sdk::LinearLayer head =
        config_.tie_embeddings
            ? sdk::LinearLayer(graph, block, outer.at(Part::head).name, token_table)
            : sdk::LinearLayer(graph, block, input_spec(config_, Role::head, outer, {Part::head}));
    block.forward = [this, norm, head, &block](const Tensors& inputs, const Pass& pass) -> Tensors {
      // Scaling the head's input scales the logits, since it has no bias, and is cheaper.
      const at::Tensor normed = scaled(enter_block(norm, inputs, block.name, config_, pass).normed,
                                       config_.multipliers.logits);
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
