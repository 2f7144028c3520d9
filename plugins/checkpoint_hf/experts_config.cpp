#include "experts_config.h"

#include <algorithm>
#include <array>

namespace trainer::hf {
namespace {

/// `transformers` takes several names, and does not always save the one that was published.
constexpr std::array<const char*, 3> count_keys{"num_local_experts", "num_experts",
                                                "n_routed_experts"};

const char* count_key_in(const ConfigFields& config, const Family& family) {
  const auto* stated =
      std::ranges::find_if(count_keys, [&](const char* key) { return config.has(key); });
  return stated != count_keys.end() ? *stated
                                    : *std::ranges::find_if(count_keys, [&](const char* key) {
                                        return family.has_key(key);
                                      });
}

const char* expert_width_key(const Family& family) {
  return family.has_key("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size";
}

Value::List expert_layers_in(const ConfigFields& config, const Family& family, int64_t layers) {
  const bool lists_dense = family.has_key("mlp_only_layers");
  const Json dense = lists_dense ? config["mlp_only_layers"] : Json::array();
  if (!dense.is_array() || !std::ranges::all_of(dense, &Json::is_number_integer)) {
    config.refuse("mlp_only_layers", "expected a list of the numbers of layers");
  }
  const int64_t step = lists_dense ? config.size("decoder_sparse_step") : 1;
  const int64_t first = family.has_key("first_k_dense_replace")
                            ? config.size("first_k_dense_replace", {}, extent_limit, 0)
                            : 0;
  Value::List has_experts;
  for (int64_t layer = 0; layer < layers; ++layer) {
    has_experts.emplace_back(layer >= first && (layer + 1) % step == 0 &&
                             std::count(dense.begin(), dense.end(), Json(layer)) == 0);
  }
  return sdk::shortest_pattern(has_experts);
}

void read_deepseek_routing(const ConfigFields& config, OptionValues& options) {
  options.insert(
      {{"model.router.scores", "sigmoid"},
       {"model.router.choice_bias", true},
       {"model.router.bias_rate", 0.0},
       {"model.router.groups", config.size("n_group", {}, count_limit)},
       {"model.router.active_groups", config.size("topk_group", {}, config.size("n_group"))},
       {"model.router.scale", config.real("routed_scaling_factor")},
       {"model.shared_experts", config.size("n_shared_experts", {}, count_limit)}});
}

}  // namespace

void read_experts(const ConfigFields& config, const Family& family, OptionValues& options) {
  const Value::List layers = expert_layers_in(config, family, options.at("model.layers").integer());
  if (std::ranges::count(layers, Value(true)) == 0) {
    return;
  }
  if (layers.size() > 1) {
    options["model.expert_layers"] = layers;
  }
  if (family.has_key("n_group")) {
    read_deepseek_routing(config, options);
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
           {count_keys[2], mixture.experts},
           {"num_experts_per_tok", mixture.active},
           {"n_shared_experts", mixture.shared_width / mixture.width},
           {"n_group", mixture.groups},
           {"topk_group", mixture.active_groups},
           {"routed_scaling_factor", mixture.gate_scale},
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
  all["first_k_dense_replace"] = all["mlp_only_layers"].size();
  // The layers that predict further tokens are neither read nor written.
  if (config.contains(further_layers_key)) {
    config[further_layers_key] = 0;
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
