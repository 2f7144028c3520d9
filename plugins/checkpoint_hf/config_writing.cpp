// A family fits a decoder if reading the config.json that we write for it gives that decoder again.
// So no feature is ever dropped, whichever family lacks it.
#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <vector>

#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/spelling.h>

#include "config.h"
#include "experts_config.h"
#include "rope_config.h"

namespace trainer::hf {
namespace {

constexpr const char* cannot_export = "the checkpoint cannot be written as a Hugging Face model";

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

double score_scale_of(const sdk::DecoderSpec& decoder) {
  return decoder.multipliers.scores.value_or(1 / std::sqrt(static_cast<double>(decoder.head_dim)));
}

/// The value of every key that any family has, but for those of rotary positions.
Json all_keys(const sdk::DecoderSpec& decoder, const Family& family) {
  const auto cap = [](double value) { return value != 0 ? Json(value) : Json(); };
  const double scores = score_scale_of(decoder);
  Json all{
      {"num_hidden_layers", decoder.layers},
      {"hidden_size", decoder.width},
      {"num_attention_heads", decoder.heads},
      {"num_key_value_heads", decoder.kv_heads},
      {"head_dim", decoder.head_dim},
      {"intermediate_size", decoder.mlp_width},
      {"shared_intermediate_size", decoder.mlp_width},
      {"max_position_embeddings", *decoder.max_positions},
      {"hidden_act", their_activation(decoder)},
      {"hidden_activation",
       decoder.activation == "gelu_tanh" ? "gelu_pytorch_tanh" : their_activation(decoder)},
      {"rms_norm_eps", decoder.norm_eps},
      {"attention_bias", decoder.other_biases},
      {"mlp_bias", decoder.other_biases},
      {"sliding_window", decoder.sliding_window ? Json(*decoder.sliding_window) : Json()},
      {"use_sliding_window", decoder.sliding_window.has_value()},
      {"position_embedding_type", decoder.rotates_in(0) ? "rope" : "nope"},
      {"attn_logit_softcapping", cap(decoder.score_softcap)},
      {"final_logit_softcapping", cap(decoder.logit_softcap)},
      {"query_pre_attn_scalar", std::max(1LL, std::llround(1 / (scores * scores)))},
      {"attention_multiplier", scores},
      {"embedding_multiplier", decoder.multipliers.embeddings},
      {"residual_multiplier", decoder.multipliers.residuals},
      {"kv_lora_rank", decoder.latent.key_value_rank},
      {"q_lora_rank", decoder.latent.query_rank > 0 ? Json(decoder.latent.query_rank) : Json()},
      {"qk_rope_head_dim", decoder.rope_dim},
      {"qk_nope_head_dim", decoder.head_dim - decoder.rope_dim},
      {"v_head_dim", decoder.latent.value_dim},
      {"rope_interleave", decoder.latent.interleaves_pairs},
      {"logits_scaling", 1 / decoder.multipliers.logits}};
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    const sdk::LayerType type = decoder.type_of(layer);
    all["layer_types"].push_back(type == sdk::LayerType::full_attention
                                     ? family.full_attention
                                     : sdk::layer_type_names.at(static_cast<size_t>(type)));
    all["no_rope_layers"].push_back(decoder.rotates_in(layer) ? 1 : 0);
    if (type == sdk::LayerType::sliding_attention) {
      all.emplace("max_window_layers", layer);
    }
  }
  for (const auto& [theirs, ours, field] : delta_keys) {
    if (decoder.delta.*field > 0) {
      all[theirs] = decoder.delta.*field;
    }
  }
  // Gemma's code needs a window even if no layer has one.
  if (!decoder.sliding_window && family.full_every > 0) {
    all["sliding_window"] = *decoder.max_positions;
  }
  return all;
}

/// `config` has the fields to keep.
Json family_config(const sdk::DecoderSpec& decoder, const Family& family, const Value& dropout,
                   Json config) {
  for (const char* key :
       {"auto_map", "_name_or_path", "transformers_version", "quantization_config"}) {
    config.erase(key);
  }
  config.update({{"model_type", family.type},
                 {"architectures", {family.architecture}},
                 {"attention_dropout", dropout.empty() ? 0 : dropout.real()}});
  const Json all = all_keys(decoder, family);
  for (const auto& [key, value] : all.items()) {
    if (family.has_key(key.c_str())) {
      config[key] = value;
    }
  }
  config.update(family.required);
  config.insert(family.stated.begin(), family.stated.end());
  write_rotary(decoder, family, config);
  if (family.has_experts()) {
    write_experts(decoder, family, config);
  }
  return config;
}

/// Nothing unless `theirs` computes the same as `ours` once its weights have these factors.
std::optional<sdk::Multipliers> factors_between(const sdk::DecoderSpec& ours,
                                                sdk::DecoderSpec theirs) {
  const auto ratio = [](double mine, double other) {
    return std::abs((mine / other) - 1) < 1e-12 ? 1 : mine / other;
  };
  const sdk::Multipliers folded{ratio(ours.multipliers.embeddings, theirs.multipliers.embeddings),
                                ratio(ours.multipliers.logits, theirs.multipliers.logits),
                                ratio(score_scale_of(ours), score_scale_of(theirs))};
  // Some factors go into norms, and a gate would grow with its queries.
  const bool can_fold =
      (!ours.norm_plus_one || (folded.embeddings == 1 && folded.logits == 1)) &&
      (folded.scores == 1 ||
       (ours.qk_norm != sdk::QkNorm::none ? !ours.norm_plus_one : !ours.attention_gate));
  const double residuals = theirs.multipliers.residuals;
  theirs.multipliers = ours.multipliers;
  theirs.multipliers.residuals = residuals;
  // GPT-2 has every bias, and gets zeros for those that we lack.
  if (!ours.arch.rotary) {
    theirs.qkv_bias = ours.qkv_bias;
    theirs.other_biases = ours.other_biases;
  }
  // Where every layer has experts, nothing has this width.
  if (std::ranges::count(ours.mixture.layers, false) == 0) {
    theirs.mlp_width = ours.mlp_width;
  }
  // Gemma 3 always has a base for its windows.
  if (!ours.rope_sliding_theta && !ours.rope_scaling &&
      theirs.rope_sliding_theta == ours.rope_theta) {
    theirs.rope_sliding_theta.reset();
  }
  return can_fold && theirs == ours ? std::optional(folded) : std::nullopt;
}

/// Tries configs until one fits, and remembers how the nearest differs.
class Fitting {
 public:
  Fitting(const sdk::DecoderSpec& decoder, const OptionValues& options)
      : decoder_(decoder), options_(options) {}

  std::optional<WrittenConfig> attempt(Json config) {
    config["vocab_size"] = decoder_.vocab_size;
    config["tie_word_embeddings"] = decoder_.tie_embeddings;
    try {
      const OptionValues theirs = read_config(config, config_file);
      if (const auto folded =
              factors_between(decoder_, sdk::DecoderSpec::from_options(theirs, config_file))) {
        return WrittenConfig{std::move(config), *folded};
      }
      note_differences(theirs, config["model_type"].get<std::string>());
    } catch (const Refusal& refusal) {
      last_refusal_ = refusal.what();
    }
    return std::nullopt;
  }

  [[noreturn]] void refuse() const {
    refuse_export(
        nearest_.empty()
            ? "no family has all of its features: " + last_refusal_
            : std::format("no family has all of its features; the nearest, {}, differs in {}",
                          nearest_, sdk::join(differences_, ", ")));
  }

 private:
  void note_differences(const OptionValues& theirs, const std::string& type) {
    Options declared("model");
    sdk::DecoderSpec::declare_options(declared);
    std::vector<std::string> keys;
    for (const Option* option : declared.declared()) {
      const std::string key = "model." + option->name();
      const auto stated = [&](const OptionValues& values) {
        const Value value = sdk::value_at(values, key);
        return value == Value(false) ? Value() : value;
      };
      if (stated(options_) != stated(theirs) && key != "model.max_positions") {
        keys.push_back(key);
      }
    }
    if (!keys.empty() && (nearest_.empty() || keys.size() < differences_.size())) {
      nearest_ = type;
      differences_ = std::move(keys);
    }
  }

  const sdk::DecoderSpec& decoder_;
  const OptionValues& options_;
  std::string nearest_;
  std::vector<std::string> differences_;
  std::string last_refusal_;
};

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
  return sdk::DecoderSpec::from_options(options, "the checkpoint");
}

WrittenConfig config_for(const sdk::DecoderSpec& decoder, const OptionValues& options,
                         const Json& origin) {
  const Value dropout = sdk::value_at(options, "model.dropout");
  Fitting fitting(decoder, options);
  if (decoder.arch.name == "gpt2") {
    if (auto written = fitting.attempt(gpt2_config(decoder, dropout, origin))) {
      return *std::move(written);
    }
    fitting.refuse();
  }
  std::vector<std::pair<const Family*, Json>> candidates;
  if (const Family* own = family_of(origin)) {
    // A new model may have only borrowed the origin's tokenizer.
    const Json text = text_config_in(origin);
    const ConfigFields sizes(text, config_file, "", &own->defaults);
    if (sizes["hidden_size"] == decoder.width && sizes["num_hidden_layers"] == decoder.layers) {
      candidates.emplace_back(own, text);
    }
    candidates.emplace_back(own, Json::object());
  }
  for (const Family& family : families()) {
    candidates.emplace_back(&family, Json::object());
  }
  for (const auto& [family, kept] : candidates) {
    if ((family->needs_heads_to_divide_width && decoder.width % decoder.heads != 0) ||
        family->has_experts() != (decoder.mixture.experts > 0)) {
      continue;
    }
    if (auto written = fitting.attempt(family_config(decoder, *family, dropout, kept))) {
      return *std::move(written);
    }
  }
  fitting.refuse();
}

}  // namespace trainer::hf
