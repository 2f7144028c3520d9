#include "experts_config.h"

#include <algorithm>
#include <array>

namespace trainer::hf {
namespace {

/// `transformers` takes either name, and does not always save the one that was published.
constexpr std::array<const char*, 2> count_keys{"num_local_experts", "num_experts"};

const char* count_key_in(const ConfigFields& config, const Family& family) {
  const bool is_local =
      config.has(count_keys[0]) || (family.has_key(count_keys[0]) && !config.has(count_keys[1]));
  return count_keys.at(is_local ? 0 : 1);
}

const char* expert_width_key(const Family& family) {
  return family.has_key("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size";
}

Value::List expert_layers_in(const ConfigFields& config, int64_t layers) {
  const Json& dense = config["mlp_only_layers"];
  if (!dense.is_array() || !std::ranges::all_of(dense, &Json::is_number_integer)) {
    config.refuse("mlp_only_layers", "expected a list of the numbers of layers");
  }
  Value::List has_experts;
  for (int64_t layer = 0; layer < layers; ++layer) {
    has_experts.emplace_back((layer + 1) % config.size("decoder_sparse_step") == 0 &&
                             std::count(dense.begin(), dense.end(), Json(layer)) == 0);
  }
  return sdk::shortest_pattern(has_experts);
}

}  // namespace

void read_experts(const ConfigFields& config, const Family& family, OptionValues& options) {
  if (family.has_key("mlp_only_layers")) {
    const Value::List layers = expert_layers_in(config, options.at("model.layers").integer());
    if (std::ranges::count(layers, Value(true)) == 0) {
      return;
    }
    if (layers.size() > 1) {
      options["model.expert_layers"] = layers;
    }
  }
  const int64_t experts = config.size(count_key_in(config, family), {}, count_limit);
  options.insert(
      {{"model.experts", experts},
       {"model.active_experts", config.size("num_experts_per_tok", {}, experts)},
       {"model.expert_width", config.size(expert_width_key(family))},
       {"model.router.normalize",
        !family.has_key("norm_topk_prob") || config.flag("norm_topk_prob")},
       // `transformers` adds its loss only on request, and takes it over all layers at once.
       {"model.router.aux_loss_weight", 0.0},
       {"model.router.balance", "all_layers"}});
  if (family.has_key("shared_expert_intermediate_size")) {
    options.insert({{"model.shared_experts", 1},
                    {"model.shared_expert_width", config.size("shared_expert_intermediate_size")},
                    {"model.shared_expert_gate", true}});
  }
}

void write_experts(const sdk::DecoderSpec& decoder, const Family& family, Json& config) {
  const sdk::Mixture& mixture = decoder.mixture;
  Json all{{count_keys[0], mixture.experts},
           {count_keys[1], mixture.experts},
           {"num_experts_per_tok", mixture.active},
           {expert_width_key(family), mixture.width},
           {"shared_expert_intermediate_size", mixture.shared_width},
           {"norm_topk_prob", mixture.normalizes},
           {"decoder_sparse_step", 1},
           {"mlp_only_layers", Json::array()}};
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    if (!decoder.has_experts_in(layer)) {
      all["mlp_only_layers"].push_back(layer);
    }
  }
  for (const auto& [key, value] : all.items()) {
    if (family.has_key(key.c_str())) {
      config[key] = value;
    } else {
      config.erase(key);
    }
  }
}

}  // namespace trainer::hf
