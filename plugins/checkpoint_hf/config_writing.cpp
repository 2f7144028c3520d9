#include <algorithm>
#include <format>

#include <trainer/sdk/checkpoint/layout_options.h>

#include "config.h"

namespace trainer::hf {
namespace {

constexpr const char* cannot_export = "the checkpoint cannot be written as a Hugging Face model";

/// config.json states these, except for the multipliers, which are folded into the weights.
constexpr std::string_view supported_features =
    "arch=gpt2 arch=llama max_positions sliding_window bias bias=qkv tie_embeddings norm_eps "
    "activation=gelu activation=gelu_tanh activation=relu activation=silu qk_norm rope_theta "
    "rope_scaling.type=linear rope_scaling.type=llama3 rope_scaling.factor "
    "rope_scaling.low_freq_factor rope_scaling.high_freq_factor "
    "rope_scaling.original_max_positions score_scale logit_scale mup.base_width "
    "mup.base_mlp_width mup.embeddings_scale mup.output_logits_alpha mup.attention_logits_alpha "
    "mup.scale_output_logits_by_d mup.scale_qk_dot_by_d";

std::string their_activation(const sdk::DecoderSpec& decoder) {
  const auto* name = std::ranges::find(activation_names, decoder.activation, &ActivationName::ours);
  if (name == activation_names.end()) {
    refuse_export("no family has model.activation = " + decoder.activation);
  }
  return std::string(name->theirs);
}

Json gpt2_config(const sdk::DecoderSpec& decoder, const Value& dropout, const Json& origin) {
  if (decoder.kv_heads != decoder.heads) {
    refuse_export("GPT-2 needs model.kv_heads to equal model.heads");
  }
  if (decoder.heads * decoder.head_dim != decoder.width) {
    refuse_export("GPT-2 needs model.head_dim to be model.width / model.heads");
  }
  if (decoder.sliding_window) {
    refuse_export("GPT-2 has no model.sliding_window");
  }
  Json config{{"model_type", "gpt2"},
              {"architectures", {"GPT2LMHeadModel"}},
              {"n_layer", decoder.layers},
              {"n_embd", decoder.width},
              {"n_head", decoder.heads},
              {"n_inner", decoder.mlp_width},
              {"n_positions", *decoder.max_positions},
              {"activation_function", their_activation(decoder)},
              {"layer_norm_epsilon", decoder.norm_eps}};
  if (origin.contains("n_ctx") || member(origin, "model_type") != "gpt2") {
    config["n_ctx"] = *decoder.max_positions;  // Its older name, which llama.cpp's converter reads.
  }
  if (!dropout.empty()) {
    config["attn_pdrop"] = config["embd_pdrop"] = config["resid_pdrop"] = dropout.real();
  }
  return config;
}

struct FittingFamily {
  const char* type;
  const char* architecture;
  bool fits;
};

FittingFamily family_for(const sdk::DecoderSpec& decoder, const Json& origin) {
  const bool is_plain = !decoder.qkv_bias && !decoder.qk_norm;
  const bool only_qkv = decoder.qkv_bias && !decoder.other_biases;
  const std::array<FittingFamily, 4> families{
      {{"llama", "LlamaForCausalLM",
        !only_qkv && !decoder.qk_norm && !decoder.sliding_window &&
            decoder.width % decoder.heads == 0},
       {"mistral", "MistralForCausalLM", is_plain},
       {"qwen2", "Qwen2ForCausalLM", only_qkv && !decoder.qk_norm},
       {"qwen3", "Qwen3ForCausalLM", !decoder.qkv_bias && decoder.qk_norm}}};
  const auto* found = std::ranges::find_if(families, [&](const FittingFamily& family) {
    return family.fits && member(origin, "model_type") == family.type;
  });
  found = found != families.end() ? found : std::ranges::find_if(families, &FittingFamily::fits);
  if (found == families.end()) {
    refuse_export(std::format("no family has model.bias together with {}",
                              decoder.qk_norm ? "model.qk_norm"
                              : decoder.sliding_window
                                  ? "model.sliding_window"
                                  : "model.heads that do not divide the width"));
  }
  return *found;
}

Json scaling_config(const sdk::RopeScaling& scaling) {
  Json config{{"rope_type", scaling.type}, {"factor", scaling.factor}};
  if (scaling.type == "llama3") {
    config["low_freq_factor"] = scaling.low_freq_factor;
    config["high_freq_factor"] = scaling.high_freq_factor;
    config["original_max_position_embeddings"] = scaling.original_max_positions;
  }
  return config;
}

/// No sequence exceeded the window in training, so the layers that have it stay those of the
/// origin.
void add_window(const sdk::DecoderSpec& decoder, const Json& origin, Json& config) {
  config["sliding_window"] = decoder.sliding_window ? Json(*decoder.sliding_window) : Json();
  const bool is_qwen = config["model_type"] != "mistral";
  if (is_qwen) {
    config["use_sliding_window"] = decoder.sliding_window.has_value();
  }
  if (is_qwen && decoder.sliding_window) {
    config["max_window_layers"] = 0;
  }
  const auto is_as_before = [&](const char* key) { return member(origin, key) == config[key]; };
  if (decoder.sliding_window && is_as_before("model_type") && is_as_before("num_hidden_layers") &&
      (!is_qwen || is_as_before("use_sliding_window"))) {
    for (const char* key : {"max_window_layers", "layer_types"}) {
      if (origin.contains(key)) {
        config[key] = origin[key];
      }
    }
  }
}

// Version 5 still reads the rotary fields of version 4.
Json llama_like_config(const sdk::DecoderSpec& decoder, const Value& dropout, const Json& origin) {
  const FittingFamily family = family_for(decoder, origin);
  Json config{
      {"model_type", family.type},
      {"architectures", {family.architecture}},
      {"num_hidden_layers", decoder.layers},
      {"hidden_size", decoder.width},
      {"num_attention_heads", decoder.heads},
      {"num_key_value_heads", decoder.kv_heads},
      {"head_dim", decoder.head_dim},
      {"intermediate_size", decoder.mlp_width},
      {"max_position_embeddings", *decoder.max_positions},
      {"hidden_act", their_activation(decoder)},
      {"rms_norm_eps", decoder.norm_eps},
      {"rope_theta", decoder.rope_theta},
      {"rope_scaling", decoder.rope_scaling ? scaling_config(*decoder.rope_scaling) : Json()},
      {"attention_dropout", dropout.empty() ? 0 : dropout.real()}};
  if (config["model_type"] == "llama") {
    config["attention_bias"] = config["mlp_bias"] = decoder.other_biases;
  } else {
    add_window(decoder, origin, config);
  }
  return config;
}

}  // namespace

void refuse_export(const std::string& cause) {
  throw Refusal(std::format("{}: {}", cannot_export, cause));
}

sdk::DecoderSpec spec_to_export(OptionValues options) {
  // config.json needs a longest sequence, which a model with rotary positions need not have.
  constexpr int64_t usual_positions = 2048;
  if (Value& positions = options["model.max_positions"]; positions.empty()) {
    const Value trained = sdk::value_at(options, "data.sequence_length");
    positions = trained.holds<int64_t>() ? trained : usual_positions;
  }
  return sdk::DecoderSpec::for_export(options, supported_features, cannot_export);
}

Json config_for(const sdk::DecoderSpec& decoder, const Value& dropout, const Json& origin) {
  Json config = decoder.arch.name == "gpt2" ? gpt2_config(decoder, dropout, origin)
                                            : llama_like_config(decoder, dropout, origin);
  config["vocab_size"] = decoder.vocab_size;
  config["tie_word_embeddings"] = decoder.tie_embeddings;
  return config;
}

}  // namespace trainer::hf
