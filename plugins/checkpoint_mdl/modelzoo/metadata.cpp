#include "modelzoo/metadata.h"

#include <algorithm>
#include <array>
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
void add_lora(ModelParams& params, const CheckpointReader& ours, const OptionValues& options) {
  const bool is_llama = sdk::value_at(options, "model.arch") == Value("llama");
  const int64_t layers = options.at("model.layers").integer();
  const bool has_groups = sdk::value_at(options, "model.kv_heads") != options.at("model.heads");
  struct Family {
    const char* part;
    const char* their_class;
    int64_t members;
  };
  const std::vector<sdk::Adapter> adapters = sdk::adapters_in(ours, options);
  int entries = 0;
  int64_t linear_layers = 0;
  for (const auto& [part, their_class, members] :
       {Family{"self_attn", has_groups ? "MultiQueryAttention" : "MultiheadAttention", 4 * layers},
        {"mlp", "FeedForwardNetwork", (is_llama ? 3 : 2) * layers},
        {"lm_head", "Linear", 1},
        {"embed_", "Embedding", is_llama ? 1 : 2}}) {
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
    if (alike != members ||
        (first->layer == "lm_head" && linear_layers != (is_llama ? 7 : 6) * layers)) {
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
    StatePath below = path;
    below.push_back(std::to_string(index++));
    view.scalars()[below] = item;
  }
}

void add_metadata(sdk::Rearranged& view, const CheckpointReader& ours,
                  const OptionValues& options) {
  const auto option = [&](const std::string& key) { return sdk::value_at(options, key); };
  const bool is_llama = option("model.arch") == Value("llama");
  const auto* activation = std::ranges::find_if(activations, [&](const Activation& one) {
    return one.is_gated == is_llama && option("model.activation") == Value(one.ours);
  });
  if (activation == activations.end()) {
    throw Refusal("Model Zoo has no counterpart of this model's model.activation");
  }
  const bool has_biases = option("model.bias") == Value(true);
  const int64_t inner_width = option("model.heads").integer() * option("model.head_dim").integer();
  const Value positions = option("model.max_positions");
  const bool has_groups = option("model.kv_heads") != option("model.heads");
  ModelParams params{
      {{"vocab_size"}, option("model.vocab_size")},
      {{"max_position_embeddings"}, positions.empty() ? option("data.sequence_length") : positions},
      {{"hidden_size"}, option("model.width")},
      {{"num_hidden_layers"}, option("model.layers")},
      {{"num_heads"}, option("model.heads")},
      {{"attention_inner_dim"},
       option("model.width") == Value(inner_width) ? Value() : inner_width},
      {{"filter_size"}, option("model.mlp_width")},
      {{"nonlinearity"}, activation->theirs},
      {{"position_embedding_type"}, is_llama ? "rotary" : "learned"},
      {{"rotary_dim"}, is_llama ? option("model.head_dim") : Value()},
      {{"rope_theta"}, option("model.rope_theta")},
      {{"share_embedding_weights"}, option("model.tie_embeddings")},
      {{"norm_type"},
       is_llama     ? "rmsnorm"
       : has_biases ? "layernorm"
                    : "biasless-layernorm"},
      {{"layer_norm_epsilon"}, option("model.norm_eps")},
      {{"attention_module"}, has_groups ? "multiquery_attention" : Value()},
      {{"extra_attention_params", "num_kv_groups"},
       has_groups ? option("model.kv_heads") : Value()},
      {{"use_projection_bias_in_attention"}, option("model.bias") != Value(false)},
      {{"use_ffn_bias_in_attention"}, has_biases},
      {{"use_ffn_bias"}, has_biases},
      {{"use_bias_in_output"}, false},
      {{"dropout_rate"}, option("model.dropout")},
      {{"attention_dropout_rate"}, option("model.dropout")}};
  add_scales(params, options);
  add_lora(params, ours, options);
  view.scalars().insert({{{"__metadata__", "0", "version"}, release},
                         {{"__metadata__", "0", "model_name"}, "Gpt2Model"}});
  view.facts().lists.insert(
      {{"__metadata__"}, {"__metadata__", "0", "params", "model", "lora_params"}});
  for (const auto& [keys, value] : params) {
    StatePath path{"__metadata__", "0", "params", "model"};
    path.insert(path.end(), keys.begin(), keys.end());
    add_scalar(view, path, value);
  }
}

}  // namespace trainer::mdl::modelzoo
