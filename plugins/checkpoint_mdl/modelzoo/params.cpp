#include "modelzoo/params.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>

#include <trainer/api/error.h>

#include "contents.h"
#include "tree_records.h"

namespace trainer::mdl::modelzoo {
namespace {

struct Activation {
  bool is_gated;
  std::string_view ours;
  std::string_view theirs;
};

constexpr std::array<Activation, 6> activations{{{false, "gelu", "gelu"},
                                                 {false, "gelu_tanh", "gelu_new"},
                                                 {false, "relu", "relu"},
                                                 {false, "silu", "silu"},
                                                 {true, "silu", "swiglu"},
                                                 {true, "relu", "reglu"}}};

struct MupOption {
  const char* ours;
  const char* theirs;
  /// Whether it counts only with the base sizes.
  bool needs_base;
};

constexpr std::array<MupOption, 7> mup_options{
    {{"model.mup.base_width", "mup_base_hidden_size", false},
     {"model.mup.base_mlp_width", "mup_base_filter_size", false},
     {"model.mup.embeddings_scale", "embeddings_scale", false},
     {"model.mup.attention_logits_alpha", "attention_logits_alpha", false},
     {"model.mup.scale_qk_dot_by_d", "scale_qk_dot_by_d", false},
     {"model.mup.output_logits_alpha", "output_logits_alpha", true},
     {"model.mup.scale_output_logits_by_d", "scale_output_logits_by_d", true}}};

bool is_number(const Value& value) {
  return value.holds<int64_t>() || value.holds<double>();
}

/// PyYAML reads 1e-6 as text, which Model Zoo then converts.
Value with_number_parsed(const Value& value) {
  if (!value.holds<std::string>()) {
    return value;
  }
  const std::string_view text = value.string();
  double number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  return failure == std::errc() && end == text.end() ? Value(number) : value;
}

}  // namespace

Params::Params(const StateScalars& scalars, std::string trouble) : trouble_(std::move(trouble)) {
  // The newest entry is the last.
  StatePath newest{"__metadata__", "0"};
  for (const auto& [path, value] : scalars) {
    if (path.size() > 2 && path[0] == newest[0] &&
        std::pair(path[1].size(), path[1]) > std::pair(newest[1].size(), newest[1])) {
      newest[1] = path[1];
    }
  }
  for (const auto& [path, value] : scalars) {
    const std::string key = key_of(path);
    for (const char* section :
         {".params.model.", ".params.trainer.init.model.", ".params.trainer.0.init.model.",
          ".params.trainer.0.trainer.init.model."}) {
      if (const std::string prefix = key_of(newest) + section; key.starts_with(prefix)) {
        values_[key.substr(prefix.size())] = with_number_parsed(value);
      }
    }
  }
}

Value Params::operator[](const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? Value() : found->second;
}

void Params::require(const std::string& key, const Value& needed) const {
  const Value value = (*this)[key];
  const bool are_numbers = is_number(value) && is_number(needed);
  if (!value.empty() && (are_numbers ? value.real() != needed.real() : value != needed)) {
    throw Refusal(std::format("{}: its model has {} = {}, and our decoder computes only {}",
                              trouble_, key, value.to_toml(),
                              needed.empty() ? "what lacks that" : needed.to_toml()));
  }
}

OptionValues Params::arithmetic(bool is_llama, int64_t head_dim) const {
  for (const char* key : {"output_logits_scale", "pos_scaling_factor"}) {
    require(key, 1);
  }
  for (const char* key : {"scale_qk_dot_by_layer_idx", "embedding_layer_norm"}) {
    require(key, false);
  }
  for (const char* key : {"attention_sliding_window_length", "attention_logit_softcapping",
                          "final_logit_softcapping"}) {
    require(key, {});
  }
  if (const auto next = values_.lower_bound("fixed_sparse_attention");
      next != values_.end() && next->first.starts_with("fixed_sparse_attention")) {
    require(next->first, {});
  }
  require("norm_first", true);
  require("attention_type", "scaled_dot_product");
  require("position_embedding_type", is_llama ? "rotary" : "learned");
  if ((*this)["norm_type"] != Value("biasless-layernorm") || is_llama) {
    require("norm_type", is_llama ? "rmsnorm" : "layernorm");
  }

  OptionValues options{{"model.activation", is_llama ? "silu" : "gelu"}};
  const auto* activation = std::ranges::find_if(activations, [&](const Activation& one) {
    return one.is_gated == is_llama && (*this)["nonlinearity"] == Value(one.theirs);
  });
  if (activation != activations.end()) {
    options["model.activation"] = activation->ours;
  } else if (const Value other = (*this)["nonlinearity"]; !other.empty()) {
    throw Refusal(std::format(
        "{}: its model has nonlinearity = {}, and our decoder computes only {}", trouble_,
        other.to_toml(), is_llama ? "swiglu and reglu" : "gelu, gelu_new, relu and silu"));
  }
  const auto take_real = [&](const char* ours, const char* theirs) {
    if (const Value value = (*this)[theirs]; is_number(value)) {
      options[ours] = value.real();
    } else if (!value.empty()) {
      throw Refusal(std::format("{}: its model has {} = {}, which is no number", trouble_, theirs,
                                value.to_toml()));
    }
  };
  const bool is_mup = !(*this)["mup_base_hidden_size"].empty();
  for (const auto& [ours, theirs, needs_base] : mup_options) {
    const Value value = (*this)[theirs];
    // Model Zoo reads an alpha of 0 as 1.
    const bool is_idle = is_number(value) ? value.real() == 0 || (value.real() == 1 && !is_mup)
                                          : value == Value(false) && !is_mup;
    if (!value.empty() && !is_idle && (is_mup || !needs_base)) {
      options[ours] = value;
    }
  }
  take_real("model.norm_eps", "layer_norm_epsilon");
  if (is_llama) {
    require("rotary_dim", head_dim);
    take_real("model.rope_theta", "rope_theta");
  }
  return options;
}

StateScalars metadata_for(const OptionValues& options) {
  const auto option = [&](const std::string& key) {
    return options.contains(key) ? options.at(key) : Value();
  };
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
  std::vector<std::pair<StatePath, Value>> params{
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
      {{"dropout_rate"}, option("model.dropout")}};
  StateScalars scalars{{{"__metadata__", "0", "version"}, release},
                       {{"__metadata__", "0", "model_name"}, "Gpt2Model"}};
  for (const MupOption& mup : mup_options) {
    params.emplace_back(StatePath{mup.theirs}, option(mup.ours));
  }
  for (const auto& [keys, value] : params) {
    StatePath path{"__metadata__", "0", "params", "model"};
    path.insert(path.end(), keys.begin(), keys.end());
    if (!value.empty()) {
      scalars[path] = value;
    }
  }
  return scalars;
}

}  // namespace trainer::mdl::modelzoo
