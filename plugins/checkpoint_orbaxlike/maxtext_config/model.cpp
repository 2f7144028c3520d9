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
void translate_shape(Translation& keys) {
  const auto scale = static_cast<uint64_t>(take_count(keys, "global_parameter_scale", 1));
  if (!std::has_single_bit(scale)) {
    keys.refuse("global_parameter_scale", "it must be a power of two");
  }
  const int doublings = std::countr_zero(scale);
  const auto scaled = [&](const char* ours, const std::string& theirs, int64_t fallback, int turn) {
    const int64_t factor = int64_t{1} << ((doublings + 3 - turn) / 3);
    keys.set(ours, take_count(keys, theirs, fallback) * factor,
             factor == 1 ? theirs : theirs + ", global_parameter_scale");
  };
  scaled("model.layers", "base_num_decoder_layers", 16, 3);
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

void translate_rotary_positions(Translation& keys) {
  if (keys.integer("trainable_position_size", -1) > 0) {
    keys.refuse("trainable_position_size", "trainer lacks learned positions beside rotary ones");
  }
  keys.require("rope_min_timescale", 1, "another shortest rotary timescale than 1");
  keys.set("model.rope_theta", keys.real("rope_max_timescale", 10000), "rope_max_timescale");

  const std::string type =
      take_choice(keys, "rope_type", {{"default", "default"}, {"llama3.1", "llama3.1"}});
  const std::string model = keys.text("model_name");
  if (type == "default" && !model.starts_with("llama3.1")) {
    set_convention(keys, "rotary", "halves", "rope_type");
    if (const double factor = keys.real("rope_linear_scaling_factor", 1); factor != 1) {
      keys.set("model.rope_scaling.type", "linear", "rope_linear_scaling_factor");
      keys.set("model.rope_scaling.factor", factor, "rope_linear_scaling_factor");
    }
    if (model.starts_with("llama3.3")) {
      keys.note(
          "As in MaxText, this model lacks Llama 3.1's rotary scaling unless rope_type=llama3.1 is "
          "given.");
    }
    return;
  }
  const std::string source = type == "default" ? "model_name" : "rope_type";
  set_convention(keys, "rotary", "pairs", source);
  if (keys.boolean("rope_use_scale", true)) {
    keys.set("model.rope_scaling.type", "llama3", source + ", rope_use_scale");
    for (const auto& [name, fixed] : llama3_scaling) {
      keys.set(std::string("model.rope_scaling.") + name, fixed);
    }
  }
}

void translate_attention(Translation& keys, const std::string& block) {
  // The other blocks fold 1 / sqrt(head_dim) into the query weights.
  const bool block_scales = block == "gpt3" || block == "qwen3";
  if (!block_scales) {
    keys.set("model.score_scale", 1.0, "decoder_block");
  }
  if (keys.peek("attention") == Value("cudnn_flash_jax")) {
    keys.refuse(
        "attention",
        "in December 2025 this kernel alone divided the scores by sqrt(head_dim); import with "
        "attention=dot_product, and to go on with such a run divide model.score_scale by that");
  }
  if (keys.boolean("use_qk_norm", false)) {
    if (block == "qwen3") {
      keys.set("model.qk_norm", true, "use_qk_norm");
    } else {
      keys.refuse("use_qk_norm", "it is translated only with decoder_block=qwen3");
    }
  }
}

void translate_head(Translation& keys) {
  const bool is_tied = keys.boolean("logits_via_embedding", false);
  keys.set("model.tie_embeddings", is_tied, "logits_via_embedding");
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
  const std::string block = take_choice(
      keys, "decoder_block",
      {{"llama2", "llama2"}, {"mistral", "mistral"}, {"qwen3", "qwen3"}, {"gpt3", "gpt3"}});
  const bool is_gpt = block == "gpt3";
  keys.set("model.arch", is_gpt ? "gpt2" : "llama", "decoder_block");
  translate_shape(keys);
  translate_activation(keys, !is_gpt);
  keys.set("model.norm_eps", keys.real("normalization_layer_epsilon", 1e-5),
           "normalization_layer_epsilon");
  if (!is_gpt) {
    translate_rotary_positions(keys);
  } else if (const int64_t positions = keys.integer("trainable_position_size", -1); positions > 0) {
    keys.set("model.max_positions", positions, "trainable_position_size");
  } else {
    keys.refuse("trainable_position_size", "trainer lacks a gpt3 block without learned positions");
  }
  translate_attention(keys, block);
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
