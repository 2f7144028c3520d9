#include "rope_config.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace trainer::hf {
namespace {

constexpr const char* original_key = "original_max_position_embeddings";
constexpr const char* partial_key = "partial_rotary_factor";
constexpr const char* query_beta_key = "llama_4_scaling_beta";
constexpr const char* version_key = "transformers_version";
constexpr const char* local_theta_key = "rope_local_base_freq";

/// Phi-3 states the original length beside the other fields, and has only LongRoPE.
bool has_only_longrope(const Family& family) {
  return family.has_key(original_key);
}

bool grows_queries(const Family& family) {
  return member(family.defaults, "rope_parameters").contains(query_beta_key);
}

/// Whether config.json may have a rotary object for each kind of layer.
bool goes_by_layer(const Family& family) {
  return family.has_key(local_theta_key) || family.had_unscaled_windows;
}

const char* type_key_in(const ConfigFields& rope) {
  return rope.has("rope_type") ? "rope_type" : "type";
}

std::string type_in(const ConfigFields& rope, const Family& family) {
  const Json& type = rope[type_key_in(rope)];
  if (type.is_null() || type == "default") {
    return "default";
  }
  if (has_only_longrope(family)) {
    if (type != "longrope" && type != "su" && type != "yarn") {
      rope.refuse(type_key_in(rope), "this family scales rotary positions only as longrope does");
    }
    return "longrope";
  }
  if (type != "linear" && type != "llama3" && type != "yarn" && type != "longrope") {
    rope.refuse(type_key_in(rope),
                "our decoder scales rotary positions only as linear, llama3, yarn and longrope do");
  }
  return type.get<std::string>();
}

/// If there is one for each kind of layer, this returns that of full attention.
ConfigFields rope_object_in(const ConfigFields& config, const Family& family) {
  const char* key = config["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
  const ConfigFields rope = config.inner(key);
  const bool is_by_layer = rope.has("full_attention") || rope.has("sliding_attention");
  if (is_by_layer && !goes_by_layer(family)) {
    config.refuse(key, "this family has the same rotary positions in every layer");
  }
  if (family.has_key(local_theta_key) && !config["rope_parameters"].empty() && !is_by_layer) {
    config.refuse("rope_parameters",
                  "expected full_attention and sliding_attention in it, and no rope_scaling");
  }
  return is_by_layer ? rope.inner("full_attention") : rope;
}

/// `transformers` takes a 0 for the default.
bool states(const ConfigFields& rope, const char* key) {
  return !rope[key].is_null() && rope[key] != 0;
}

void read_yarn(const ConfigFields& rope, double factor, OptionValues& options) {
  for (const char* key : {"beta_fast", "beta_slow"}) {
    if (states(rope, key)) {
      options[std::string("model.rope_scaling.") + key] = rope.real(key);
    }
  }
  if (!rope.flag("truncate", true)) {
    options["model.rope_scaling.truncate"] = false;
  }
  if (states(rope, "mscale") && states(rope, "mscale_all_dim")) {
    const double growth = 0.1 * std::log(std::max(factor, 1.0));
    options["model.rope_scaling.attention_factor"] =
        (1 + (growth * rope.real("mscale"))) / (1 + (growth * rope.real("mscale_all_dim")));
  }
}

Value::List factors_in(const ConfigFields& rope, const char* key, int64_t pairs) {
  const auto is_factor = [](const Json& item) { return item.is_number() && item > 0; };
  if (!rope[key].is_array() || std::cmp_not_equal(rope[key].size(), pairs) ||
      !std::ranges::all_of(rope[key], is_factor)) {
    rope.refuse(key, std::format("expected {} numbers above 0", pairs));
  }
  const auto factors = rope[key].get<std::vector<double>>();
  return {factors.begin(), factors.end()};
}

void read_scaling(const ConfigFields& config, const ConfigFields& rope, const std::string& type,
                  int64_t pairs, OptionValues& options) {
  const auto set = [&](const char* name, const Value& value) {
    options[std::string("model.rope_scaling.") + name] = value;
  };
  set("type", type);
  if (type == "linear") {
    set("factor", rope.real("factor"));
    return;
  }
  const int64_t longest = options.at("model.max_positions").integer();
  const int64_t original = config.size(original_key, rope.size(original_key, longest));
  set("original_max_positions", original);
  if (type == "llama3") {
    for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) {
      set(key, rope.real(key));
    }
    return;
  }
  const double factor =
      rope.real("factor", static_cast<double>(longest) / static_cast<double>(original));
  set("factor", factor);
  if (type == "yarn") {
    read_yarn(rope, factor, options);
  } else {
    set("short_factor", factors_in(rope, "short_factor", pairs));
    set("long_factor", factors_in(rope, "long_factor", pairs));
  }
  if (!rope["attention_factor"].is_null()) {
    set("attention_factor", rope.real("attention_factor"));
  }
}

int64_t rope_dim_in(const ConfigFields& config, const ConfigFields& rope, const Family& family,
                    bool is_scaled, int64_t head_dim) {
  if (!family.has_key(partial_key)) {
    config.require(partial_key, 1);
    rope.require(partial_key, 1);
    return head_dim;
  }
  const double share = rope.real(partial_key, config.real(partial_key));
  // `transformers` takes the outer one if the positions are scaled, and else the inner.
  if (is_scaled && config.has(partial_key)) {
    config.require(partial_key, share);
  }
  const auto dim = static_cast<int64_t>(static_cast<double>(head_dim) * std::min(share, 2.0));
  if (dim < 2 || dim > head_dim || dim % 2 != 0) {
    (rope.has(partial_key) ? rope : config)
        .refuse(partial_key, std::format("it must leave an even number of {} channels", head_dim));
  }
  return dim;
}

void read_sliding_theta(const ConfigFields& config, const Family& family, bool is_scaled,
                        OptionValues& options) {
  const ConfigFields all = config.inner("rope_parameters");
  const ConfigFields local = all.inner("sliding_attention");
  local.require(type_key_in(local), "default");
  local.require(partial_key, 1);
  const double full = options.at("model.rope_theta").real();
  const double theta =
      local.real("rope_theta", family.had_unscaled_windows ? full : config.real(local_theta_key));
  const Json& version = config[version_key];
  const bool is_apart = all.has("sliding_attention") ||
                        (version.is_string() && version.get<std::string>().starts_with("4."));
  if (!family.had_unscaled_windows || (is_apart && (is_scaled || theta != full))) {
    options["model.rope_sliding_theta"] = theta;
  }
}

void write_scaling(const sdk::DecoderSpec& decoder, const sdk::RopeScaling& scaling, Json& rope) {
  const sdk::RopeScaling usual;
  const auto state_if = [&](bool is_needed, const char* key, const Json& value) {
    if (is_needed || rope.contains(key)) {
      rope[key] = value;
    }
  };
  const bool is_longrope = scaling.type == "longrope";
  // Version 4 refuses a LongRoPE of Phi-3 with any key but these three.
  state_if(is_longrope, "type", scaling.type);
  state_if(is_longrope, "short_factor", scaling.short_factor);
  state_if(is_longrope, "long_factor", scaling.long_factor);
  state_if(!is_longrope, "rope_type", scaling.type);
  state_if(!is_longrope || scaling.factor * static_cast<double>(scaling.original_max_positions) !=
                               static_cast<double>(*decoder.max_positions),
           "factor", scaling.factor);
  state_if(scaling.type == "llama3", "low_freq_factor", scaling.low_freq_factor);
  state_if(scaling.type == "llama3", "high_freq_factor", scaling.high_freq_factor);
  state_if(scaling.attention_factor != scaling.usual_attention_factor() || rope.contains("mscale"),
           "attention_factor", scaling.attention_factor);
  state_if(scaling.beta_fast != usual.beta_fast, "beta_fast", scaling.beta_fast);
  state_if(scaling.beta_slow != usual.beta_slow, "beta_slow", scaling.beta_slow);
  state_if(!scaling.truncate, "truncate", scaling.truncate);
}

}  // namespace

void read_rotary(const ConfigFields& config, const Family& family, OptionValues& options) {
  const ConfigFields rope = rope_object_in(config, family);
  const std::string type = type_in(rope, family);
  const int64_t head_dim = options.at("model.head_dim").integer();
  const int64_t dim = rope_dim_in(
      config, rope, family, type != "default",
      family.has_latent_attention() ? options.at("model.rope_dim").integer() : head_dim);
  if (dim != head_dim) {
    options["model.rope_dim"] = dim;
  }
  options["model.rope_theta"] = rope.real("rope_theta", config.real("rope_theta"));
  if (type != "default") {
    read_scaling(config, rope, type, dim / 2, options);
  }
  if (family.has_latent_attention() && type != "default" && states(rope, "mscale_all_dim")) {
    const double factor = std::max(rope.real("factor"), 1.0);
    const double growth = 1 + (0.1 * std::log(factor) * rope.real("mscale_all_dim"));
    options["model.score_scale"] = growth * growth / std::sqrt(static_cast<double>(head_dim));
  }
  if (grows_queries(family) && states(rope, query_beta_key)) {
    if (type != "yarn") {
      rope.refuse(query_beta_key, "our decoder has it only together with yarn");
    }
    options["model.rope_scaling.query_beta"] = rope.real(query_beta_key);
  }
  if (goes_by_layer(family) && options.contains("model.sliding_window")) {
    read_sliding_theta(config, family, type != "default", options);
  }
}

void write_rotary(const sdk::DecoderSpec& decoder, const Family& family, Json& config) {
  const std::string type = decoder.rope_scaling ? decoder.rope_scaling->type : "default";
  Json rope =
      member(config, member(config, "rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  rope = rope.contains("full_attention") ? Json(rope["full_attention"]) : rope;
  if (member(rope, rope.contains("rope_type") ? "rope_type" : "type") != type) {
    // Qwen3.5's fields for images hold under any scaling.
    Json kept = Json::object();
    for (const char* key : {"mrope_section", "mrope_interleaved"}) {
      if (rope.contains(key)) {
        kept[key] = rope[key];
      }
    }
    rope = kept;
  }
  for (const char* key :
       {"rope_parameters", "rope_scaling", "rope_theta", original_key, partial_key}) {
    config.erase(key);
    rope.erase(key);
  }
  const sdk::RopeScaling scaling = decoder.rope_scaling.value_or(sdk::RopeScaling());
  const int64_t original =
      scaling.original_max_positions > 0 ? scaling.original_max_positions : *decoder.max_positions;
  // DeepSeek's YaRN scales the scores by this field, which spares the weights that factor.
  if (family.has_latent_attention() && type == "yarn" && scaling.factor > 1 &&
      scaling.attention_factor == 1 && !rope.contains("mscale_all_dim")) {
    const double growth =
        std::sqrt(decoder.multipliers.scores.value_or(0) * std::sqrt(decoder.head_dim));
    if (growth > 1) {
      rope["mscale"] = rope["mscale_all_dim"] = (growth - 1) / (0.1 * std::log(scaling.factor));
    }
  }
  if (decoder.rope_scaling) {
    write_scaling(decoder, scaling, rope);
  }
  if (has_only_longrope(family) || grows_queries(family) || scaling.original_max_positions > 0) {
    (has_only_longrope(family) ? config : rope)[original_key] = original;
  }
  if (grows_queries(family)) {
    rope[query_beta_key] = scaling.query_beta;
  }
  if (family.has_key(local_theta_key)) {
    config[local_theta_key] = decoder.rope_sliding_theta.value_or(decoder.rope_theta);
  }
  if (family.had_unscaled_windows && decoder.rope_sliding_theta) {
    config[version_key] = "4.57.0";
  }
  if (family.has_key(partial_key)) {
    // Readers multiply it by the head's width and round down.
    const auto head_dim = static_cast<double>(decoder.head_dim);
    const double share = static_cast<double>(decoder.rope_dim) / head_dim;
    config[partial_key] = static_cast<int64_t>(share * head_dim) < decoder.rope_dim
                              ? std::nextafter(share, 1.0)
                              : share;
  }
  // A family that is newer than version 4 has this among its keys.
  if (family.has_key("rope_parameters")) {
    rope.update({{"rope_type", type}, {"rope_theta", decoder.rope_theta}});
    if (config.contains(partial_key)) {
      rope[partial_key] = config[partial_key];
    }
    config["rope_parameters"] = rope;
  } else {
    config["rope_theta"] = decoder.rope_theta;
    config["rope_scaling"] = decoder.rope_scaling ? rope : Json();
  }
}

}  // namespace trainer::hf
