#include "multi_token_prediction.h"

#include <algorithm>
#include <memory>

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <trainer/api/error.h>

#include "hidden_loss.h"

namespace trainer::models {
namespace {

sdk::NormLayer stream_norm_named(const char* name, ModelGraph& graph, Block& block,
                                 const DecoderConfig& config) {
  BlockModules modules{graph, block, config, config.outer_modules()};
  modules.modules.at(Part::final_norm).name = name;
  return modules.norm(Part::final_norm);
}

sdk::DecoderModules further_layer_modules(const DecoderConfig& config) {
  sdk::DecoderModules modules = config.layer_modules(config.layers - 1);
  for (auto& [part, module] : modules) {
    module.name.replace(0, module.name.find('.', module.name.find('.') + 1), "mtp.layer");
  }
  return modules;
}

/// The same micro-batch one token further on. The last token of a document has no target.
struct FurtherPass {
  FurtherPass(const Pass& usual, double loss_weight) : batch(*usual.batch), pass(usual) {
    const auto next = [](const at::Tensor& table) {
      return at::constant_pad_nd(table, {-1, 1}).contiguous();
    };
    batch.tokens = next(batch.tokens);
    batch.targets = next(batch.targets);
    batch.weights = next(batch.weights).mul(next(batch.positions).gt(batch.positions));
    pass.batch = &batch;
    pass.loss_gradient = usual.loss_gradient.mul(loss_weight);
  }

  Batch batch;
  Pass pass;
};

}  // namespace

MultiTokenPrediction::MultiTokenPrediction(ModelGraph& graph, Block& block,
                                           const DecoderConfig& config,
                                           const sdk::EmbeddingLayer& embed, RotaryTable* rotary)
    : config_(&config),
      embed_(embed),
      embedding_site_(graph.blocks().front()->sites.front()),
      embedding_norm_(stream_norm_named("mtp.enorm", graph, block, config)),
      stream_norm_(stream_norm_named("mtp.hnorm", graph, block, config)),
      projection_(
          graph, block,
          {.projections = {{"mtp.eh_proj", config.width}},
           .inputs = 2 * config.width,
           .role = Role::mlp_input,
           .initializer = sdk::normal(config.initial_std(2 * config.width, config.width_ratio)),
           .rate_scale = 1 / config.width_ratio}),
      layer_({graph, block, config, further_layer_modules(config)},
             config.type_of(config.layers - 1), rotary),
      final_norm_(stream_norm_named("mtp.norm", graph, block, config)) {
  if (std::ranges::count(block.parameters, &embed.token_table()) == 0) {
    block.parameters.push_back(&embed.token_table());
  }
}

at::Tensor MultiTokenPrediction::added_to(const at::Tensor& loss, const at::Tensor& stream,
                                          const sdk::LinearLayer& head, at::Tensor& usage,
                                          const Pass& pass) const {
  // What a transform has added to the embeddings belongs to their block, and may not be here.
  if (!embedding_site_->is_plain()) {
    throw Refusal(
        "multi-token prediction takes no adapter on the embeddings; set model.mtp_loss_weight=0, "
        "and run.init_strict=false if the model was trained with it");
  }
  const auto further = std::make_shared<const FurtherPass>(pass, config_->mtp_loss_weight);
  const Pass& its_pass = further->pass;
  const at::Tensor embedded = scaled(embed_(its_pass), config_->multipliers.embeddings);
  const at::Tensor both = at::cat({embedding_norm_(embedded, {}, {}, its_pass).normed,
                                   stream_norm_(stream, {}, {}, its_pass).normed},
                                  2);
  const at::Tensor projected = projection_(both, its_pass).to(at::kFloat);
  // The layer may use its Pass again in its backward pass, which comes before this node's.
  const at::Tensor input = projected.tensor_data();
  sdk::attach_backward({projected}, {input},
                       [further](const Tensors& gradients) { return gradients; });

  const Tensors outputs = layer_({input}, its_pass);
  if (outputs.size() > 2) {
    usage = at::cat({usage, outputs[2]}, 1);
  }
  const at::Tensor normed =
      scaled(add_branch(final_norm_, outputs, "mtp", *config_, its_pass).normed,
             config_->multipliers.logits);
  Pass unwatched = its_pass;
  unwatched.show = {};  // The head's outputs would have the same name twice.
  const at::Tensor its_loss = head.cross_entropy(normed, unwatched, config_->logit_softcap);
  pass.add_metric("mtp_loss", its_loss);
  return with_hidden_loss(loss, its_loss, its_pass.loss_gradient);
}

}  // namespace trainer::models
