#include "modelzoo/metadata.h"

#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/layout_options.h>

#include "contents.h"
#include "modelzoo/config/vocabulary.h"
#include "tree_records.h"

namespace trainer::mdl::modelzoo {
namespace {

using ModelParams = std::vector<std::pair<StatePath, Value>>;

void add_scales(ModelParams& params, const OptionValues& options) {
  const auto option = [&](const std::string& key) { return sdk::value_at(options, key); };
  for (const MupOption& mup : mup_options) {
    params.emplace_back(StatePath{mup.theirs}, option(mup.ours));
  }
  if (const Value scale = option("model.score_scale"); !scale.empty()) {
    params.emplace_back(StatePath{"attention_logits_alpha"},
                        scale.real() * std::sqrt(option("model.head_dim").real()));
  }
  if (const Value scale = option("model.logit_scale"); option("model.mup.base_width").empty()) {
    params.emplace_back(StatePath{"output_logits_scale"}, scale);
  } else if (!scale.empty()) {
    const Value alpha = option("model.mup.output_logits_alpha");
    params.emplace_back(StatePath{"output_logits_alpha"},
                        scale.real() * (alpha.empty() ? 1 : alpha.real()));
  }
  params.emplace_back(StatePath{"pos_scaling_type"}, option("model.rope_scaling.type"));
  params.emplace_back(StatePath{"pos_scaling_factor"}, option("model.rope_scaling.factor"));
  for (const auto& [ours, theirs] : rope_arguments) {
    params.emplace_back(StatePath{"pos_scaling_extra_args", theirs}, option(ours));
  }
}

/// Model Zoo chooses layers by their classes, and the first entry that matches one takes it.
void add_lora(ModelParams& params, const CheckpointReader& ours, const sdk::DecoderSpec& spec) {
  const std::vector<sdk::Adapter> adapters = sdk::adapters_in(ours, ours.facts().options);
  const std::vector<sdk::DecoderModule> modules = spec.modules();
  const auto matrices_in = [&](const char* part) {
    return std::ranges::count_if(modules, [&](const sdk::DecoderModule& module) {
      return module.shape.size() == 2 && module.name.find(part) != std::string::npos;
    });
  };
  int entries = 0;
  int64_t linear_layers = 0;
  for (const auto& [part, their_class] :
       {std::pair("self_attn",
                  spec.kv_heads != spec.heads ? "MultiQueryAttention" : "MultiheadAttention"),
        {"mlp", "FeedForwardNetwork"},
        {"lm_head", "Linear"},
        {"embed_", "Embedding"}}) {
    const auto belongs = [&](const sdk::Adapter& one) {
      return one.layer.find(part) != std::string::npos;
    };
    const auto first = std::ranges::find_if(adapters, belongs);
    if (first == adapters.end()) {
      continue;
    }
    const int64_t alike = std::ranges::count_if(adapters, [&](const sdk::Adapter& one) {
      return belongs(one) && one.rank() == first->rank() && one.alpha == first->alpha;
    });
    if (alike != matrices_in(part) ||
        (first->layer == "lm_head" && linear_layers != matrices_in("layers."))) {
      throw Refusal(
          std::format("Model Zoo cannot choose the layers that have adapters, such as {}: it gives "
                      "the same to all of attention, to all MLPs, "
                      "to all linear layers or to all embeddings. Add --merge-lora",
                      first->layer));
    }
    linear_layers += alike;
    const std::string entry = std::to_string(entries++);
    params.insert(
        params.end(),
        {{{"lora_params", entry, "r"}, first->rank()},
         {{"lora_params", entry, "alpha"}, first->alpha},
         {{"lora_params", entry, "dropout"}, first->dropout > 0 ? first->dropout : Value()},
         {{"lora_params", entry, "target_modules"}, Value::List{their_class}}});
  }
}

}  // namespace

sdk::ForeignKeys params_in(const StateScalars& scalars) {
  StatePath newest{"__metadata__", "0", "params"};
  for (const auto& [path, value] : scalars) {
    if (path.size() > 2 && path[0] == newest[0] &&
        std::pair(path[1].size(), path[1]) > std::pair(newest[1].size(), newest[1])) {
      newest[1] = path[1];
    }
  }
  const std::string prefix = key_of(newest) + '.';
  sdk::ForeignKeys keys;
  for (const auto& [path, value] : scalars) {
    if (const std::string key = key_of(path); key.starts_with(prefix)) {
      keys[key.substr(prefix.size())] = {value};
    }
  }
  return keys;
}

void add_scalar(sdk::Rearranged& view, const StatePath& path, const Value& value) {
  if (!value.holds<Value::List>()) {
    if (!value.empty()) {
      view.scalars()[path] = value;
    }
    return;
  }
  view.facts().lists.insert(path);
  if (value.list().empty()) {
    view.facts().empty_leaves[path] = "List";
  }
  for (size_t index = 0; const Value& item : value.list()) {
    view.scalars()[below(path, {std::to_string(index++)})] = item;
  }
}

void add_metadata(sdk::Rearranged& view, const CheckpointReader& ours,
                  const sdk::DecoderSpec& spec) {
  const OptionValues& options = ours.facts().options;
  const auto* activation = std::ranges::find_if(activations, [&](const Activation& one) {
    return one.is_gated == spec.arch.gated_mlp && one.ours == spec.activation;
  });
  if (activation == activations.end()) {
    throw Refusal("Model Zoo has no counterpart of this model's model.activation");
  }
  const int64_t inner_width = spec.heads * spec.head_dim;
  const bool has_groups = spec.kv_heads != spec.heads;
  const char* layer_norm = spec.other_biases ? "layernorm" : "biasless-layernorm";
  ModelParams params{
      {{"vocab_size"}, spec.vocab_size},
      {{"max_position_embeddings"},
       spec.max_positions ? *spec.max_positions : sdk::value_at(options, "data.sequence_length")},
      {{"hidden_size"}, spec.width},
      {{"num_hidden_layers"}, spec.layers},
      {{"num_heads"}, spec.heads},
      {{"attention_inner_dim"}, spec.width == inner_width ? Value() : inner_width},
      {{"filter_size"}, spec.mlp_width},
      {{"nonlinearity"}, activation->theirs},
      {{"position_embedding_type"}, spec.arch.rotary ? "rotary" : "learned"},
      {{"rotary_dim"}, spec.arch.rotary ? spec.head_dim : Value()},
      {{"rope_theta"}, spec.arch.rotary ? spec.rope_theta : Value()},
      {{"share_embedding_weights"}, spec.tie_embeddings},
      {{"norm_type"}, spec.arch.norm == sdk::Architecture::Norm::rms ? "rmsnorm" : layer_norm},
      {{"layer_norm_epsilon"}, spec.norm_eps},
      {{"attention_module"}, has_groups ? "multiquery_attention" : Value()},
      {{"extra_attention_params", "num_kv_groups"}, has_groups ? spec.kv_heads : Value()},
      {{"use_projection_bias_in_attention"}, spec.qkv_bias},
      {{"use_ffn_bias_in_attention"}, spec.other_biases},
      {{"use_ffn_bias"}, spec.other_biases},
      {{"use_bias_in_output"}, false},
      {{"dropout_rate"}, sdk::value_at(options, "model.dropout")},
      {{"attention_dropout_rate"}, sdk::value_at(options, "model.dropout")}};
  add_scales(params, options);
  add_lora(params, ours, spec);
  view.scalars().insert({{{"__metadata__", "0", "version"}, release},
                         {{"__metadata__", "0", "model_name"}, "Gpt2Model"}});
  view.facts().lists.insert(
      {{"__metadata__"}, {"__metadata__", "0", "params", "model", "lora_params"}});
  for (const auto& [keys, value] : params) {
    add_scalar(view, below({"__metadata__", "0", "params", "model"}, keys), value);
  }
}

}  // namespace trainer::mdl::modelzoo
