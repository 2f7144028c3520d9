// MaxText's mixtures of experts, and the latent attention of its block `deepseek`.
#include <algorithm>
#include <cmath>
#include <format>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

void translate_latent_attention(Translation& keys) {
  if (keys.text("attention_type") != "mla") {
    keys.refuse("attention_type", "the block deepseek needs mla");
  }
  if (keys.option("model.norm_eps") != Value(1e-6)) {
    keys.refuse("normalization_layer_epsilon",
                "trainer's norms of the latent vectors always have 1e-6");
  }
  const int64_t rope_dim = take_count(keys, "qk_rope_head_dim", 64);
  const int64_t head_dim = take_count(keys, "qk_nope_head_dim", 128) + rope_dim;
  keys.set("model.head_dim", head_dim, "qk_nope_head_dim, qk_rope_head_dim");
  keys.set("model.rope_dim", rope_dim, "qk_rope_head_dim");
  keys.set("model.latent.kv_rank", take_count(keys, "kv_lora_rank", 512), "kv_lora_rank");
  keys.set("model.latent.value_dim", take_count(keys, "v_head_dim", 128), "v_head_dim");
  if (keys.integer("q_lora_rank", 0) != 0) {
    keys.set("model.latent.query_rank", take_count(keys, "q_lora_rank", 1), "q_lora_rank");
  }
  const bool is_yarn = keys.option("model.rope_scaling.type") == Value("yarn");
  keys.set("model.latent.interleave", is_yarn && keys.boolean("rope_interleave", true),
           "rope_interleave");
  if (keys.integer("max_position_embeddings", 163840) >
      keys.integer("original_max_position_embeddings", 4096)) {
    const double growth =
        1 + (0.1 * keys.real("mscale", 1) * std::log(std::max(1.0, keys.real("rope_factor", 40))));
    keys.set("model.score_scale", growth * growth / std::sqrt(head_dim), "mscale, rope_factor");
  }
}

void translate_deepseek_routing(Translation& keys) {
  if (keys.text("routed_score_func").empty()) {
    keys.refuse("routed_score_func", "trainer lacks gates that are the router's bare logits");
  }
  const std::string scores =
      take_choice(keys, "routed_score_func", {{"sigmoid", "sigmoid"}, {"softmax", "softmax"}});
  keys.set("model.router.scores", scores, "routed_score_func");
  keys.set("model.router.normalize", scores == "sigmoid", "routed_score_func");
  keys.set("model.router.scale", keys.real("routed_scaling_factor", 1), "routed_scaling_factor");
  keys.set("model.shared_experts", keys.integer("shared_experts", 0), "shared_experts");
  keys.require("mlp_activations_limit", -1, "a clamped activation in this block");
  const int64_t layers = std::clamp<int64_t>(keys.option("model.layers").integer(), 1, 1 << 12);
  if (const int64_t dense = keys.integer("first_num_dense_layers", 0); dense > 0) {
    Value::List has_experts(std::min(dense, layers), false);
    has_experts.resize(layers, true);
    keys.set("model.expert_layers", has_experts, "first_num_dense_layers");
  }
  // Under other names MaxText ignores the groups, and counts the bias in the gates too.
  const bool is_version_3 = keys.text("model_name").starts_with("deepseek3");
  if (!is_version_3) {
    keys.require("routed_bias", false, "this bias unless model_name begins with deepseek3");
  } else if (keys.boolean("routed_bias", false)) {
    keys.set("model.router.choice_bias", true, "routed_bias");
    keys.set("model.router.bias_rate", keys.real("routed_bias_update_rate", 0),
             "routed_bias_update_rate");
  }
  if (is_version_3 && keys.integer("n_routing_groups", -1) != -1) {
    keys.set("model.router.groups", take_count(keys, "n_routing_groups", 1), "n_routing_groups");
    keys.set("model.router.active_groups", take_count(keys, "topk_routing_group", 1),
             "topk_routing_group");
  }
  if (keys.real("load_balance_loss_weight", 0) > 0) {
    keys.note(
        "The load-balancing loss takes each expert's share of the scores, as DeepSeek's does, and "
        "not their softmax, as MaxText's.");
  }
}

void translate_gpt_oss_experts(Translation& keys) {
  for (const char* key : {"attention_bias", "mlp_bias", "routed_bias"}) {
    if (!keys.boolean(key, false)) {
      keys.refuse(key, "trainer has this block only with all of its biases");
    }
  }
  keys.require("routed_bias_update_rate", 0, "this update for a bias that counts in the gates");
  keys.set("model.bias", true, "attention_bias, mlp_bias, routed_bias");
  if (keys.texts("mlp_activations") != std::vector<std::string>{"sigmoid", "linear"}) {
    keys.refuse("mlp_activations", "with this decoder_block, trainer takes [sigmoid, linear]");
  }
  const double limit = keys.real("mlp_activations_limit", -1);
  limit > 0 ? keys.set("model.expert_swiglu_limit", limit, "mlp_activations_limit")
            : keys.refuse("mlp_activations_limit", "this block needs one above 0");
}

}  // namespace

void translate_experts(Translation& keys, const std::string& block) {
  keys.set("model.experts", take_count(keys, "num_experts", 1), "num_experts");
  keys.set("model.active_experts", take_count(keys, "num_experts_per_tok", 1),
           "num_experts_per_tok");
  // `global_parameter_scale` widens the experts as it does the MLP. Older releases, and the block
  // gpt_oss, go by one key.
  const int64_t base = take_count(keys, "base_mlp_dim", 7168);
  const int64_t own = keys.integer("base_moe_mlp_dim", -1) == -1 || block == "gpt_oss"
                          ? base
                          : take_count(keys, "base_moe_mlp_dim", 1);
  keys.set("model.expert_width", keys.option("model.mlp_width").integer() / base * own,
           "base_moe_mlp_dim");
  keys.set("model.router.aux_loss_weight", keys.real("load_balance_loss_weight", 0),
           "load_balance_loss_weight");
  keys.require("capacity_factor", -1, "the dropping of tokens");
  keys.require("ragged_buffer_factor", -1, "the dropping of tokens");
  keys.require("use_random_routing", false, "random routing");
  keys.require("moe_expert_input_dim", -1, "another width for the experts' input");
  keys.require("first_num_hash_layers", 0, "routing by hashes");
  keys.require("dense_init_scale", 1, "another scale of the initial weights");
  if (block == "deepseek") {
    translate_latent_attention(keys);
    translate_deepseek_routing(keys);
  } else {
    keys.set("model.router.normalize", true, "decoder_block");
    keys.require("routed_score_func", "", "other scores than a softmax in this block");
    block == "gpt_oss" ? translate_gpt_oss_experts(keys)
                       : keys.require("routed_bias", false, "a router's bias in this block");
  }
  if (keys.integer("mtp_num_layers", 0) == 1) {
    keys.set("model.mtp_loss_weight", keys.real("mtp_loss_scaling_factor", 0.1),
             "mtp_loss_scaling_factor");
  }
}

}  // namespace trainer::orbax::maxtext_config
