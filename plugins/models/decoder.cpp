// A decoder-only transformer with the features of a DecoderSpec, under Hugging Face's names.
#include <format>
#include <memory>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>

#include "balance.h"
#include "decoder_config.h"
#include "layer.h"
#include "layer_costs.h"
#include "multi_token_prediction.h"

namespace trainer::models {
namespace {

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
    return options_->has("max_positions") ? options_->integer("max_positions") : trained_length;
  }

  int64_t reusable_tokens(int64_t cached, int64_t shared, int64_t total) const override {
    const std::optional<int64_t> length = longest_short_document();
    const bool changes_rotation = length && (cached > *length) != (total > *length);
    const bool rewinds_state =
        shared < cached && config_.has_layer(sdk::LayerType::linear_attention);
    return changes_rotation || rewinds_state ? 0 : shared;
  }

  void declare(ModelGraph& graph) override {
    config_.resolve_positions(*options_, graph.sequence_length());
    const int64_t parts = graph.allow_tensor_split();
    config_.check_split(*options_, parts);
    if (const int64_t experts = config_.mixture.experts; experts > 0) {
      if (const int64_t workers = graph.allow_expert_split(); experts % workers != 0) {
        options_->refuse("experts",
                         std::format("mesh.expert ({}) must divide it; change either", workers));
      }
    }
    graph.allow_cache();
    graph.allow_uneven_cache();
    // Multi-token prediction looks at the next token of the same row.
    if (config_.mtp_loss_weight == 0) {
      graph.allow_context_split();
      graph.allow_joined_sequences();
    }
    if (config_.arch.rotary) {
      rotary_ = std::make_unique<RotaryTable>(config_.rope_dim, config_.rope_theta,
                                              config_.rope_scaling, graph.sequence_length());
    }
    if (config_.rope_sliding_theta) {
      sliding_rotary_ = std::make_unique<RotaryTable>(config_.rope_dim, *config_.rope_sliding_theta,
                                                      std::nullopt, graph.sequence_length());
    }
    // Under LongRoPE a prefix's result may depend on how long its document is.
    if (config_.dropout == 0 && !longest_short_document()) {
      graph.allow_shared_prefixes();
    }
    const sdk::DecoderModules outer = config_.outer_modules();
    const sdk::EmbeddingLayer embed = declare_embedding(graph, outer);
    for (int64_t index = 0; index < config_.layers; ++index) {
      declare_layer(graph, index, parts);
    }
    declare_head(graph, outer, embed, parts);
  }

 private:
  std::optional<int64_t> longest_short_document() const {
    return rotary_ ? rotary_->longest_short_document() : std::nullopt;
  }

  sdk::EmbeddingLayer declare_embedding(ModelGraph& graph, const sdk::DecoderModules& outer) const {
    Block& block = graph.add_block("embedding");
    const auto table = [&](Part part) {
      return sdk::EmbeddingLayer::Table{outer.at(part).name, outer.at(part).shape[0]};
    };
    sdk::EmbeddingLayer embed(
        graph, block, table(Part::token_embedding),
        config_.arch.rotary ? std::nullopt : std::optional(table(Part::position_embedding)),
        config_.width, sdk::normal(config_.embedding_std));
    block.forward = [this, embed, &block](const Tensors&, const Pass& pass) -> Tensors {
      const sdk::DropoutMask mask =
          sdk::token_dropout(block.name, config_.dropout, config_.width, pass);
      const at::Tensor embedded = scaled(embed(pass), config_.multipliers.embeddings);
      return {mask.active() ? pass.ops->run(sdk::Dropout{embedded, mask}) : embedded};
    };
    return embed;
  }

  /// Null for a layer without rotary positions.
  RotaryTable* rotary_of(int64_t layer) const {
    const bool has_own =
        config_.type_of(layer) == sdk::LayerType::sliding_attention && sliding_rotary_;
    return config_.rotates_in(layer) ? (has_own ? sliding_rotary_ : rotary_).get() : nullptr;
  }

  void declare_layer(ModelGraph& graph, int64_t index, int64_t parts) const {
    Block& block = graph.add_block(std::format("layers.{}", index));
    block.forward = Layer({graph, block, config_, config_.layer_modules(index)},
                          config_.type_of(index), rotary_of(index));
    block.recompute = config_.recompute == Recompute::layer;
    block.recompute_if_needed = config_.recompute == Recompute::as_needed;
    estimate_costs(block, config_, index, graph.sequence_length(), parts);
  }

  void declare_head(ModelGraph& graph, const sdk::DecoderModules& outer,
                    const sdk::EmbeddingLayer& embed, int64_t parts) const {
    Block& block = graph.add_block("head");
    const BlockModules modules{graph, block, config_, outer};
    const std::optional norm = modules.norm(Part::final_norm);
    const sdk::LinearLayer head =
        config_.tie_embeddings
            ? sdk::LinearLayer(graph, block, outer.at(Part::head).name, embed.token_table())
            : modules.input(Role::head, {Part::head});
    std::optional<MultiTokenPrediction> further;
    if (const int64_t last = config_.layers - 1; config_.mtp_loss_weight > 0) {
      further.emplace(graph, block, config_, embed, rotary_of(last));
      estimate_costs(block, config_, last, graph.sequence_length(), parts);
    }
    block.forward = [this, norm, head, further, &block](const Tensors& inputs,
                                                        const Pass& pass) -> Tensors {
      const sdk::AddNorm::Result last = add_branch(norm, inputs, block.name, config_, pass);
      // Scaling the head's input scales the logits, since it has no bias, and is cheaper.
      const at::Tensor normed = scaled(last.normed, config_.multipliers.logits);
      if (pass.mode == Mode::predict) {
        return {sdk::soft_cap(head.logits(normed, pass), config_.logit_softcap)};
      }
      at::Tensor loss = head.cross_entropy(normed, pass, config_.logit_softcap);
      at::Tensor usage = inputs.size() > 2 ? inputs[2] : at::Tensor();
      // Another objective's sequences may be ones to unlearn.
      if (further && pass.mode == Mode::train && !pass.batch->objective) {
        loss = further->added_to(loss, last.residual, head, usage, pass);
      }
      return {usage.defined() ? with_balancing(loss, usage, config_, pass) : loss};
    };
    block.activation_bytes_per_token += (further ? 9 : 3) * config_.width * sizeof(float);
  }

  Options* options_;
  DecoderConfig config_;
  std::unique_ptr<RotaryTable> rotary_;
  std::unique_ptr<RotaryTable> sliding_rotary_;
};

}  // namespace
}  // namespace trainer::models

TRAINER_PLUGIN(registry) {
  registry.add<trainer::models::Decoder>("decoder", "A GPT-2 or Llama style transformer");
}
