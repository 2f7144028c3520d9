#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <string>
#include <vector>

#include <trainer/sdk/io/spelling.h>

#include "../format_options.h"
#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

/// Sets an option for something that MaxText's checkpoints do not record.
void set_convention(Translation& keys, const std::string& name, const Value& value,
                    const std::string& source) {
  if (keys.option("checkpoint.name") != Value("none")) {
    keys.set("checkpoint.maxtext." + name, value, source);
  }
}

/// Of each three doublings of `global_parameter_scale`, the first goes to the heads and the MLP,
/// the second to the width, and the third to the layers.
void translate_shape(Translation& keys, const std::string& block) {
  const auto scale = static_cast<uint64_t>(take_count(keys, "global_parameter_scale", 1));
  if (!std::has_single_bit(scale)) {
    keys.refuse("global_parameter_scale", "it must be a power of two");
  }
  const int doublings = std::countr_zero(scale);
  const auto scaled = [&](const char* ours, const std::string& theirs, int64_t fallback, int turn,
                          int each = 1) {
    const int64_t factor = int64_t{1} << ((doublings + 3 - turn) / 3);
    keys.set(ours, take_count(keys, theirs, fallback) * factor * each,
             factor == 1 ? theirs : theirs + ", global_parameter_scale");
  };
  // A block of gemma2 is two layers, one with a window and one without.
  scaled("model.layers", "base_num_decoder_layers", 16, 3, block == "gemma2" ? 2 : 1);
  scaled("model.width", "base_emb_dim", 2048, 2);
  scaled("model.heads", "base_num_query_heads", 16, 1);
  scaled("model.kv_heads", "base_num_kv_heads", 16, 1);
  scaled("model.mlp_width", "base_mlp_dim", 7168, 1);
  keys.set("model.head_dim", take_count(keys, "head_dim", 128), "head_dim");
  keys.set("model.vocab_size", take_count(keys, "vocab_size", 32000), "vocab_size");
}

void translate_activation(Translation& keys, bool is_gated) {
  std::vector<std::string> names = keys.texts("mlp_activations");
  if (!keys.has("mlp_activations")) {
    names = {"silu", "linear"};
  }
  const bool fits = is_gated ? names.size() == 2 && names[1] == "linear" : names.size() == 1;
  const std::string name = fits ? names[0] : "";
  if (name == "silu" || name == "swish") {
    keys.set("model.activation", "silu", "mlp_activations");
  } else if (name == "gelu" || name == "relu") {
    // Flax's gelu is the approximate one.
    keys.set("model.activation", name == "gelu" ? "gelu_tanh" : "relu", "mlp_activations");
  } else {
    keys.refuse(
        "mlp_activations",
        std::format("with this decoder_block, trainer takes {}, where X is silu, gelu or relu",
                    is_gated ? "[X, linear]" : "[X]"));
  }
}

void translate_yarn(Translation& keys) {
  const auto set = [&](const char* ours, const Value& value, const char* theirs) {
    keys.set(std::string("model.rope_scaling.") + ours, value, theirs);
  };
  set_convention(keys, "rotary", keys.boolean("rope_interleave", true) ? "pairs" : "halves",
                 "rope_interleave");
  set("type", "yarn", "rope_type");
  set("factor", keys.real("rope_factor", 40), "rope_factor");
  set("original_max_positions", take_count(keys, "original_max_position_embeddings", 4096),
      "original_max_position_embeddings");
  set("beta_fast", keys.real("beta_fast", 32), "beta_fast");
  set("beta_slow", keys.real("beta_slow", 1), "beta_slow");
  set("truncate", keys.boolean("rope_truncate", true), "rope_truncate");
  if (!keys.boolean("rope_attention_scaling", false)) {
    set("attention_factor", 1.0, "rope_attention_scaling");
  }
}

/// Only MaxText's plain rotary positions heed the base for windows.
void translate_local_timescale(Translation& keys, const std::string& model) {
  if (keys.option("model.sliding_window").empty()) {
    return;
  }
  const double local = keys.real("local_rope_max_timescale", -1);
  const bool is_scaled = !keys.option("model.rope_scaling.type").empty();
  // Gemma 3 alone leaves its windows unscaled.
  if (local > 0 && is_scaled && !model.starts_with("gemma3")) {
    keys.refuse("local_rope_max_timescale",
                "trainer lacks another base for the windows together with their scaling");
  } else if (local > 0 || (is_scaled && model.starts_with("gemma3"))) {
    keys.set("model.rope_sliding_theta", local > 0 ? local : keys.option("model.rope_theta"),
             "local_rope_max_timescale");
  }
}

void translate_rotary_positions(Translation& keys) {
  if (keys.integer("trainable_position_size", -1) > 0) {
    keys.refuse("trainable_position_size", "trainer lacks learned positions beside rotary ones");
  }
  keys.require("rope_min_timescale", 1, "another shortest rotary timescale than 1");
  keys.set("model.rope_theta", keys.real("rope_max_timescale", 10000), "rope_max_timescale");

  const std::string type = take_choice(
      keys, "rope_type", {{"default", "default"}, {"llama3.1", "llama3.1"}, {"yarn", "yarn"}});
  const std::string model = keys.text("model_name");
  if (type == "yarn" && !model.starts_with("llama3.1")) {
    translate_yarn(keys);
    return;
  }
  if (type == "default" && !model.starts_with("llama3.1")) {
    set_convention(keys, "rotary", "halves", "rope_type");
    if (const double factor = keys.real("rope_linear_scaling_factor", 1); factor != 1) {
      keys.set("model.rope_scaling.type", "linear", "rope_linear_scaling_factor");
      keys.set("model.rope_scaling.factor", factor, "rope_linear_scaling_factor");
    }
    translate_local_timescale(keys, model);
    if (model.starts_with("llama3.3")) {
      keys.note(
          "As in MaxText, this model lacks Llama 3.1's rotary scaling unless rope_type=llama3.1 is "
          "given.");
    }
    return;
  }
  const std::string source = type == "llama3.1" ? "rope_type" : "model_name";
  set_convention(keys, "rotary", "pairs", source);
  if (keys.boolean("rope_use_scale", true)) {
    keys.set("model.rope_scaling.type", "llama3", source + ", rope_use_scale");
    for (const auto& [name, fixed] : llama3_scaling) {
      keys.set(std::string("model.rope_scaling.") + name, fixed);
    }
  }
}

/// `heeds` tells whether the block has that cap. Elsewhere MaxText would ignore it.
void translate_cap(Translation& keys, const char* theirs, const char* ours, bool heeds) {
  if (const double cap = keys.real(theirs, 0); cap != 0) {
    heeds ? keys.set(ours, cap, theirs)
          : keys.refuse(theirs, "MaxText ignores it in this model; import with 0 for it");
  }
}

/// These blocks have a fixed pattern, in which every so-manyth layer sees all tokens.
void translate_windows(Translation& keys, const std::string& block) {
  const int64_t period = block == "gemma2" || block == "gpt_oss" ? 2
                         : block == "gemma3"                     ? 6
                         : block == "olmo3"                      ? 4
                                                                 : 0;
  if (period == 0) {
    keys.require("inhomogeneous_layer_cycle_interval", 1, "layers of several kinds in this block");
    return;
  }
  keys.pass_over("inhomogeneous_layer_cycle_interval", "The block's own pattern decides");
  Value::List types(period - 1, "sliding_attention");
  types.emplace_back("full_attention");
  types.resize(std::clamp<int64_t>(keys.option("model.layers").integer(), 1, period));
  keys.set("model.layer_types", types, "decoder_block");
  keys.set("model.sliding_window", take_count(keys, "sliding_window_size", 0),
           "sliding_window_size");
}

void translate_norms(Translation& keys, const std::string& block) {
  const double eps = keys.real("normalization_layer_epsilon", 1e-5);
  keys.set("model.norm_eps", eps, "normalization_layer_epsilon");
  const bool is_gemma = block.starts_with("gemma");
  if (is_gemma && eps != 1e-6) {
    keys.refuse("normalization_layer_epsilon",
                "this block's own norms always have 1e-6, and trainer has one value for all");
  }
  const bool after_attention = keys.boolean("use_post_attn_norm", false);
  if (keys.boolean("use_post_ffw_norm", false) != after_attention ||
      (after_attention && !is_gemma)) {
    keys.refuse(after_attention ? "use_post_attn_norm" : "use_post_ffw_norm",
                "trainer takes both norms after the branches or neither, in gemma2 and gemma3");
  } else if (after_attention) {
    keys.set("model.norm_placement", "both", "use_post_attn_norm, use_post_ffw_norm");
  } else if (block == "olmo3") {
    keys.set("model.norm_placement", "after", "decoder_block");
  }
  const bool asks = keys.boolean("use_qk_norm", false);
  if (block == "gemma3" || (asks && (block.starts_with("qwen3") || block == "olmo3"))) {
    keys.set("model.qk_norm",
             keys.text("model_name").starts_with("olmo3") ? Value("all_heads") : Value(true),
             block == "gemma3" ? "decoder_block" : "use_qk_norm");
  } else if (asks) {
    keys.refuse("use_qk_norm", "it is translated only with the blocks qwen3, gemma3 and olmo3");
  }
}

void translate_attention(Translation& keys, const std::string& block) {
  // These blocks fold 1 / sqrt(head_dim) into the query weights.
  if (block == "llama2" || block == "mistral" || block == "mixtral" || block == "gemma2") {
    keys.set("model.score_scale", 1.0, "decoder_block");
  } else if (block == "gemma3" && keys.text("model_name") == "gemma3-27b") {
    const int64_t each =
        keys.option("model.width").integer() / keys.option("model.heads").integer();
    keys.set("model.score_scale", 1 / std::sqrt(each), "model_name");
  }
  translate_windows(keys, block);
  translate_cap(keys, "attn_logits_soft_cap", "model.score_softcap",
                block == "llama2" || block == "deepseek" || block.starts_with("gemma"));
  if (block == "gpt3") {
    keys.require("attention_sink", false, "attention sinks in this block");
  } else if (keys.boolean("attention_sink", false)) {
    keys.set("model.attention_sinks", true, "attention_sink");
  }
  if (keys.peek("attention") == Value("cudnn_flash_jax")) {
    keys.refuse(
        "attention",
        "in December 2025 this kernel alone divided the scores by sqrt(head_dim); import with "
        "attention=dot_product, and to resume such a run divide model.score_scale by that");
  }
}

void translate_head(Translation& keys) {
  const bool is_tied = keys.boolean("logits_via_embedding", false);
  keys.set("model.tie_embeddings", is_tied, "logits_via_embedding");
  translate_cap(keys, "final_logits_soft_cap", "model.logit_softcap", is_tied);
  if (!is_tied) {
    keys.pass_over("normalize_embedding_logits", "The embeddings are not tied");
  } else if (keys.boolean("normalize_embedding_logits", true)) {
    keys.set("model.logit_scale", 1 / std::sqrt(keys.option("model.width").real()),
             "normalize_embedding_logits");
  } else {
    set_convention(keys, "scaled_logits", false, "normalize_embedding_logits");
  }
}

void translate_recomputation(Translation& keys) {
  const std::string policy = sdk::lower_case(keys.text("remat_policy", "full"));
  // A policy that lies between two of ours becomes the one that needs less memory.
  const bool keeps_products = policy.starts_with("minimal") && policy != "minimal_offloaded";
  keys.set("model.recompute",
           policy == "none" ? "none"
           : keeps_products ? "cheap"
                            : "layer",
           "remat_policy");
}

}  // namespace

void translate_model(Translation& keys) {
  keys.take("model_name");
  const std::string block = take_choice(keys, "decoder_block",
                                        {{"llama2", "llama2"},
                                         {"mistral", "mistral"},
                                         {"qwen3", "qwen3"},
                                         {"gpt3", "gpt3"},
                                         {"gemma2", "gemma2"},
                                         {"gemma3", "gemma3"},
                                         {"olmo3", "olmo3"},
                                         {"mixtral", "mixtral"},
                                         {"qwen3_moe", "qwen3_moe"},
                                         {"deepseek", "deepseek"},
                                         {"gpt_oss", "gpt_oss"}});
  const bool is_gpt = block == "gpt3";
  keys.set("model.arch", is_gpt ? "gpt2" : "llama", "decoder_block");
  translate_shape(keys, block);
  if (block != "gpt_oss") {
    translate_activation(keys, !is_gpt);
  }
  translate_norms(keys, block);
  translate_attention(keys, block);
  if (!is_gpt) {
    translate_rotary_positions(keys);
  } else if (const int64_t positions = keys.integer("trainable_position_size", -1); positions > 0) {
    keys.set("model.max_positions", positions, "trainable_position_size");
  } else {
    keys.refuse("trainable_position_size", "trainer lacks a gpt3 block without learned positions");
  }
  if (block == "mixtral" || block == "qwen3_moe" || block == "deepseek" || block == "gpt_oss") {
    translate_experts(keys, block);
  }
  translate_head(keys);
  keys.set("model.init_std", "fan_in");
  translate_recomputation(keys);

  const double dropout = keys.real("dropout_rate", 0);
  if (keys.boolean("enable_dropout", true) && dropout != 0) {
    keys.refuse("dropout_rate",
                "trainer lacks MaxText's dropout, which acts in other places and has one mask for "
                "all positions; import with dropout_rate=0, and consider model.dropout");
  }
}

}  // namespace trainer::orbax::maxtext_config
