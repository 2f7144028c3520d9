#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <utility>

#include <trainer/api/error.h>

#include "config.h"

namespace trainer::hf {
namespace {

constexpr int64_t count_limit = sdk::DecoderSpec::largest_count;
constexpr int64_t extent_limit = sdk::DecoderSpec::largest_extent;

/// One object of the file. A null field is like an absent one, unless `has` is asked.
class ConfigFields {
 public:
  ConfigFields(const Json& object, std::string where, std::string prefix = "")
      : object_(&object), where_(std::move(where)), prefix_(std::move(prefix)) {}

  bool has(const std::string& key) const { return object_->contains(key); }
  const Json& operator[](std::string_view key) const { return member(*object_, key); }

  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const {
    const std::string value = has(key) ? std::format("= {:.120}", (*this)[key].dump()) : "absent";
    throw Refusal(std::format("{} has {}{} {}: {}", where_, prefix_, key, value, reason));
  }

  ConfigFields inner(const std::string& key) const {
    if (!(*this)[key].is_null() && !(*this)[key].is_object()) {
      refuse(key, "expected an object");
    }
    return {(*this)[key], where_, prefix_ + key + '.'};
  }

  int64_t size(const std::string& key, std::optional<int64_t> fallback, int64_t most = extent_limit,
               int64_t least = 1) const {
    const Json& value = (*this)[key];
    const double number = value.is_number() ? value.get<double>()
                          : value.is_null() ? static_cast<double>(fallback.value_or(-1))
                                            : -1;
    if (number < static_cast<double>(least) || number > static_cast<double>(most) ||
        number != std::floor(number)) {
      refuse(key, std::format("expected an integer from {} to {}", least, most));
    }
    return static_cast<int64_t>(number);
  }

  double real(const std::string& key, std::optional<double> fallback) const {
    const Json& value = (*this)[key];
    if (value.is_null() ? !fallback : !value.is_number() || value.get<double>() <= 0) {
      refuse(key, "expected a number above 0");
    }
    return value.is_null() ? *fallback : value.get<double>();
  }

  bool flag(const std::string& key, bool fallback) const {
    const Json& value = (*this)[key];
    if (!value.is_null() && !value.is_boolean()) {
      refuse(key, "expected true or false");
    }
    return value.is_null() ? fallback : value.get<bool>();
  }

  void require(const std::string& key, const Json& needed) const {
    if (!(*this)[key].is_null() && (*this)[key] != needed) {
      refuse(key, std::format("our decoder computes only what {} gives", needed.dump()));
    }
  }

 private:
  const Json* object_;
  std::string where_;
  std::string prefix_;
};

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

/// Version 4 has `rope_theta` and `rope_scaling`; version 5 has all in `rope_parameters`.
void read_rotary(const ConfigFields& config, OptionValues& options) {
  const char* key = config["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
  const ConfigFields rope = config.inner(key);
  if (rope.has("full_attention") || rope.has("sliding_attention")) {
    config.refuse(key, "our decoder has the same rotary positions in every layer");
  }
  config.require("partial_rotary_factor", 1);
  rope.require("partial_rotary_factor", 1);
  options["model.rope_theta"] = rope.real("rope_theta", config.real("rope_theta", 10000));

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const Json& type = rope[type_key];
  if (type.is_null() || type == "default") {
    return;
  }
  if (type != "linear" && type != "llama3") {
    rope.refuse(type_key, "our decoder scales rotary positions only as linear and llama3 do");
  }
  options["model.rope_scaling.type"] = type.get<std::string>();
  options["model.rope_scaling.factor"] = rope.real("factor", std::nullopt);
  if (type == "llama3") {
    constexpr const char* original = "original_max_position_embeddings";
    options["model.rope_scaling.low_freq_factor"] = rope.real("low_freq_factor", std::nullopt);
    options["model.rope_scaling.high_freq_factor"] = rope.real("high_freq_factor", std::nullopt);
    options["model.rope_scaling.original_max_positions"] =
        config.size(original, rope.size(original, options.at("model.max_positions").integer()));
  }
}

/// No sequence may be longer than the window, so it does not matter which layers have it.
std::optional<int64_t> window_in(const ConfigFields& config, bool is_qwen, int64_t layers) {
  const Json& types = config["layer_types"];
  const auto count = [&](const char* type) { return std::count(types.begin(), types.end(), type); };
  if (!types.is_null() && (!types.is_array() || std::cmp_not_equal(types.size(), layers) ||
                           count("full_attention") + count("sliding_attention") != layers)) {
    config.refuse("layer_types", "expected full_attention or sliding_attention for each layer");
  }
  const bool has_width = !(config.has("sliding_window") && config["sliding_window"].is_null()) &&
                         (!is_qwen || config.flag("use_sliding_window", false));
  const bool is_used =
      !types.is_null() ? count("sliding_attention") > 0
                       : !is_qwen || config.size("max_window_layers", 28, extent_limit, 0) < layers;
  return has_width && is_used ? std::optional(config.size("sliding_window", 4096)) : std::nullopt;
}

/// The defaults of `transformers` for absent fields, where they differ between the families.
struct LlamaLike {
  std::string_view type;
  int64_t vocab_size;
  int64_t mlp_width;
  int64_t max_positions;
  /// 0 means as many as there are query heads.
  int64_t kv_heads;
};

constexpr std::array<LlamaLike, 4> llama_likes{{{"llama", 32000, 11008, 2048, 0},
                                                {"mistral", 32000, 14336, 131072, 8},
                                                {"qwen2", 151936, 22016, 32768, 32},
                                                {"qwen3", 151936, 22016, 32768, 32}}};

Value bias_in(const ConfigFields& config, std::string_view type) {
  if (type == "qwen3") {
    config.require("attention_bias", false);
  }
  if (type != "llama") {
    return type == "qwen2" ? Value("qkv") : Value(false);
  }
  const bool in_attention = config.flag("attention_bias", false);
  if (config.flag("mlp_bias", false) != in_attention) {
    config.refuse(in_attention ? "attention_bias" : "mlp_bias",
                  "our decoder needs attention_bias and mlp_bias to be the same");
  }
  return in_attention;
}

OptionValues read_llama_like(const ConfigFields& config, const LlamaLike& family) {
  const int64_t layers = config.size("num_hidden_layers", 32, count_limit);
  const int64_t width = config.size("hidden_size", 4096);
  const int64_t heads = config.size("num_attention_heads", 32, count_limit);
  const bool as_heads = family.kv_heads == 0 || config.has("num_key_value_heads");
  const int64_t kv_heads = config.size("num_key_value_heads", as_heads ? heads : family.kv_heads);
  if (heads % kv_heads != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  const bool is_qwen3 = family.type == "qwen3";
  OptionValues options{
      {"model.arch", "llama"},
      {"model.layers", layers},
      {"model.width", width},
      {"model.heads", heads},
      {"model.kv_heads", kv_heads},
      {"model.head_dim", config.size("head_dim", is_qwen3 ? 128 : width / heads, count_limit)},
      {"model.mlp_width", config.size("intermediate_size", family.mlp_width)},
      {"model.vocab_size", config.size("vocab_size", family.vocab_size)},
      {"model.max_positions", config.size("max_position_embeddings", family.max_positions)},
      {"model.bias", bias_in(config, family.type)},
      {"model.tie_embeddings", config.flag("tie_word_embeddings", false)},
      {"model.activation", activation_in(config, "hidden_act", "silu")},
      {"model.norm_eps", config.real("rms_norm_eps", 1e-6)}};
  read_rotary(config, options);
  if (is_qwen3) {
    options["model.qk_norm"] = true;
  }
  if (family.type != "llama") {
    if (const auto window = window_in(config, family.type != "mistral", layers)) {
      options["model.sliding_window"] = *window;
    }
  }
  return options;
}

}  // namespace

OptionValues read_config(const Json& config, const std::string& where) {
  const ConfigFields fields(config, where);
  if (!fields["quantization_config"].is_null()) {
    fields.refuse("quantization_config", "quantised weights cannot be read; use the original ones");
  }
  if (!fields["auto_map"].empty()) {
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

  const Json& type = fields["model_type"];
  if (type == "gpt2") {
    return read_gpt2(fields);
  }
  for (const LlamaLike& family : llama_likes) {
    if (type == family.type) {
      return read_llama_like(fields, family);
    }
  }
  fields.refuse("model_type", "only gpt2, llama, mistral, qwen2 and qwen3 can be read");
}

}  // namespace trainer::hf
