#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/sdk/io/spelling.h>

#include "config.h"
#include "config_fields.h"
#include "dequantized.h"
#include "experts_config.h"
#include "rope_config.h"

namespace trainer::hf {
namespace {

std::string activation_in(const ConfigFields& config, const char* key, const char* fallback) {
  const Json name = config[key].is_null() ? Json(fallback) : config[key];
  for (const auto& [theirs, ours] : activation_names) {
    if (name == theirs) {
      return std::string(ours);
    }
  }
  config.refuse(key, "our decoder has only silu, relu, gelu and gelu's tanh form");
}

OptionValues read_gpt2(const ConfigFields& config) {
  config.require("scale_attn_weights", true);
  config.require("scale_attn_by_inverse_layer_idx", false);
  const auto either = [&](const char* usual, const char* alias) {
    return config.has(alias) ? alias : usual;
  };
  const int64_t width = config.size(either("n_embd", "hidden_size"), 768);
  const int64_t heads = config.size(either("n_head", "num_attention_heads"), 12, count_limit);
  if (width % heads != 0) {
    config.refuse(either("n_head", "num_attention_heads"), "it must divide n_embd");
  }
  return {
      {"model.arch", "gpt2"},
      {"model.layers", config.size(either("n_layer", "num_hidden_layers"), 12, count_limit)},
      {"model.width", width},
      {"model.heads", heads},
      {"model.kv_heads", heads},
      {"model.head_dim", width / heads},
      {"model.mlp_width", config.size("n_inner", 4 * width)},
      {"model.vocab_size", config.size("vocab_size", 50257)},
      {"model.max_positions", config.size(either("n_positions", "max_position_embeddings"), 1024)},
      {"model.bias", true},
      {"model.tie_embeddings", config.flag("tie_word_embeddings", true)},
      {"model.activation", activation_in(config, "activation_function", "gelu_new")},
      {"model.norm_eps", config.real("layer_norm_epsilon", 1e-5)}};
}

Value bias_in(const ConfigFields& config, const Family& family) {
  if (!family.has_key("mlp_bias")) {
    return false;
  }
  const bool in_attention = config.flag("attention_bias");
  if (config.flag("mlp_bias") != in_attention) {
    config.refuse(in_attention ? "attention_bias" : "mlp_bias",
                  "our decoder needs attention_bias and mlp_bias to be the same");
  }
  return in_attention;
}

/// Whether each layer has rotary positions.
Value::List rope_layers_in(const ConfigFields& config, const Family& family, int64_t layers) {
  Value::List rotates(layers, !family.has_key("position_embedding_type") ||
                                  config["position_embedding_type"] == "rope");
  if (!family.has_key("no_rope_layers")) {
    return rotates;
  }
  // In spite of the name, 1 stands for a layer that has them.
  const Json& stated = config["no_rope_layers"];
  const auto is_bit = [](const Json& item) { return item == 0 || item == 1; };
  if (!stated.is_null() && (!stated.is_array() || std::cmp_less(stated.size(), layers) ||
                            !std::ranges::all_of(stated, is_bit))) {
    config.refuse("no_rope_layers", "expected 0 or 1 for each layer");
  }
  for (int64_t layer = 0; layer < layers; ++layer) {
    rotates[layer] = stated.is_null() ? (layer + 1) % config.size("no_rope_layer_interval", 4) != 0
                                      : stated[layer] == 1;
  }
  return rotates;
}

/// A family has at most one kind of layer beside full attention.
bool is_full_by_default(const ConfigFields& config, const Family& family, int64_t layer,
                        bool rotates) {
  if (family.has_key("max_window_layers")) {
    return layer < config.size("max_window_layers", {}, extent_limit, 0);
  }
  if (family.has_key("no_rope_layers")) {
    return rotates || !config.flag("use_sliding_window");
  }
  const int64_t period = family.full_every_key != nullptr
                             ? config.size(family.full_every_key, family.full_every)
                             : family.full_every;
  return period > 0 && (layer + 1) % period == 0;
}

void read_layers(const ConfigFields& config, const Family& family, OptionValues& options) {
  const int64_t layers = options.at("model.layers").integer();
  const Value::List rotates = rope_layers_in(config, family, layers);
  if (std::ranges::count(rotates, Value(false)) > 0) {
    options["model.rope_layers"] = sdk::shortest_pattern(rotates);
  }
  const bool is_delta = family.has_key("linear_num_key_heads");
  // In SmolLM3 this switch only chooses the default types of the layers.
  const bool has_switch = family.has_key("use_sliding_window") && !family.has_key("no_rope_layers");
  const bool has_window = family.has_key("sliding_window") && !config.is_off("sliding_window") &&
                          (!has_switch || config.flag("use_sliding_window"));
  const char* other = is_delta ? "linear_attention" : "sliding_attention";
  const bool has_other = is_delta || family.has_key("sliding_window");
  const Json stated = family.has_key("layer_types") ? config["layer_types"] : Json();
  const auto is_known = [&](const Json& type) {
    return type == family.full_attention || (has_other && type == other);
  };
  // A family whose other kind of layer we lack has only that kind by default.
  if (stated.is_null() ? family.has_key("layer_types") && !has_other
                       : !stated.is_array() || std::cmp_not_equal(stated.size(), layers) ||
                             !std::ranges::all_of(stated, is_known)) {
    config.refuse("layer_types", std::format("expected {}{} for each layer", family.full_attention,
                                             has_other ? std::format(" or {}", other) : ""));
  }
  Value::List types;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool is_full = stated.is_null()
                             ? is_full_by_default(config, family, layer, rotates[layer].boolean())
                             : stated[layer] != other;
    types.emplace_back(is_full || !(is_delta || has_window) ? "full_attention" : other);
  }
  types = sdk::shortest_pattern(types);
  if (types == Value::List{"full_attention"}) {
    return;
  }
  if (types != Value::List{"sliding_attention"}) {
    options["model.layer_types"] = types;
  }
  if (!is_delta) {
    options["model.sliding_window"] = config.size("sliding_window");
    return;
  }
  for (const auto& [theirs, ours, field] : delta_keys) {
    options[ours] = config.size(theirs, {}, count_limit);
  }
}

void read_multipliers(const ConfigFields& config, const Family& family, OptionValues& options) {
  for (const auto& [theirs, ours] : {std::pair("embedding_multiplier", "model.embedding_scale"),
                                     std::pair("residual_multiplier", "model.residual_scale"),
                                     std::pair("attention_multiplier", "model.score_scale"),
                                     std::pair("attn_logit_softcapping", "model.score_softcap"),
                                     std::pair("final_logit_softcapping", "model.logit_softcap")}) {
    if (family.has_key(theirs) && !config.is_off(theirs)) {
      options[ours] = config.real(theirs);
    }
  }
  if (family.has_key("logits_scaling")) {
    options["model.logit_scale"] = 1 / config.real("logits_scaling");
  }
  if (family.has_key("query_pre_attn_scalar")) {
    options["model.score_scale"] = 1 / std::sqrt(config.real("query_pre_attn_scalar"));
  }
  if (family.scales_embeddings) {
    options["model.embedding_scale"] = std::sqrt(options.at("model.width").real());
  }
}

void read_latent_attention(const ConfigFields& config, OptionValues& options) {
  const int64_t rope_dim = config.size("qk_rope_head_dim", {}, count_limit);
  options["model.head_dim"] = config.size("qk_nope_head_dim", {}, count_limit) + rope_dim;
  options.insert({{"model.rope_dim", rope_dim},
                  {"model.latent.kv_rank", config.size("kv_lora_rank")},
                  {"model.latent.value_dim", config.size("v_head_dim")},
                  {"model.latent.interleave", config.flag("rope_interleave")}});
  if (!config.is_off("q_lora_rank")) {
    options["model.latent.query_rank"] = config.size("q_lora_rank");
  }
}

OptionValues read_family(const ConfigFields& config, const Family& family) {
  for (const auto& [key, value] : family.required.items()) {
    config.require(key, value);
  }
  const auto either = [&](const char* particular, const char* usual) {
    return family.has_key(particular) ? particular : usual;
  };
  const int64_t width = config.size("hidden_size");
  const int64_t heads = config.size("num_attention_heads", {}, count_limit);
  const int64_t kv_heads =
      config.is_off("num_key_value_heads") ? heads : config.size("num_key_value_heads");
  if (heads % kv_heads != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  OptionValues options = family.traits;
  options.insert({{"model.arch", "llama"},
                  {"model.layers", config.size("num_hidden_layers", {}, count_limit)},
                  {"model.width", width},
                  {"model.heads", heads},
                  {"model.kv_heads", kv_heads},
                  {"model.head_dim", config.size("head_dim", width / heads, count_limit)},
                  {"model.mlp_width", config.size(either("shared_intermediate_size",
                                                         family.has_key("intermediate_size")
                                                             ? "intermediate_size"
                                                             : "moe_intermediate_size"))},
                  {"model.vocab_size", config.size("vocab_size")},
                  {"model.max_positions", config.size("max_position_embeddings")},
                  {"model.bias", bias_in(config, family)},
                  {"model.tie_embeddings", config.flag("tie_word_embeddings")},
                  {"model.activation",
                   activation_in(config, either("hidden_activation", "hidden_act"), "silu")},
                  {"model.norm_eps", config.real("rms_norm_eps")}});
  read_layers(config, family, options);
  read_multipliers(config, family, options);
  if (family.has_latent_attention()) {
    read_latent_attention(config, options);
  }
  read_rotary(config, family, options);
  if (family.has_experts()) {
    read_experts(config, family, options);
  }
  return options;
}

void refuse_what_no_family_has(const ConfigFields& fields, const Family* family) {
  if (!fields["auto_map"].empty() && (family == nullptr || !family->has_own_code)) {
    fields.refuse("auto_map",
                  "the model's own code is never run; if that computes what its model_type does, "
                  "remove this field");
  }
  if (!fields["pruned_heads"].empty()) {
    fields.refuse("pruned_heads", "our decoder has the same heads in every layer");
  }
  fields.require("add_cross_attention", false);
  fields.require("is_encoder_decoder", false);
  fields.require("is_causal", true);
}

}  // namespace

OptionValues read_config(const Json& config, const std::string& where) {
  const Family* family = family_of(config);
  const Json text = text_config_in(config);
  const ConfigFields fields(text, where, is_multimodal(config) ? "text_config." : "",
                            family != nullptr ? &family->defaults : nullptr);
  refuse_what_no_family_has({config, where}, family);
  check_quantization({config, where}, family, is_multimodal(config));
  if (is_multimodal(config)) {
    check_quantization(fields, family, /*is_multimodal=*/true);
    refuse_what_no_family_has(fields, family);
    if (!fields.is_off("final_logit_softcapping")) {
      fields.refuse("final_logit_softcapping", "transformers leaves it out in a multimodal model");
    }
  }
  if (family != nullptr) {
    return read_family(fields, *family);
  }
  if (!is_multimodal(config) && fields["model_type"] == "gpt2") {
    return read_gpt2(fields);
  }
  std::vector<std::string> types{"gpt2"};
  for (const Family& each : families()) {
    types.emplace_back(each.type);
  }
  fields.refuse("model_type", "only these can be read: " + sdk::join(types, ", "));
}

}  // namespace trainer::hf
