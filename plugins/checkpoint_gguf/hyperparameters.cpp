#include "hyperparameters.h"

#include <cmath>
#include <format>

namespace trainer::gguf {
namespace {

/// The keys that begin with the architecture's name.
struct OwnKeys {
  void operator()(std::string_view key, const auto& value) const {
    header->set(std::format("{}.{}", architecture, key), value);
  }

  Header* header;
  const char* architecture;
};

void set_attention(const Model& model, const OwnKeys& set) {
  const sdk::DecoderSpec& spec = model.spec;
  const sdk::LatentAttention& latent = spec.latent;
  const bool is_latent = latent.key_value_rank > 0;
  set("attention.head_count", spec.heads);
  // It attends to the latent vectors themselves, as to one wide head of keys and values.
  set("attention.head_count_kv", is_latent ? 1 : spec.kv_heads);
  set("attention.key_length", is_latent ? latent.key_value_rank + spec.rope_dim : spec.head_dim);
  set("attention.value_length", is_latent ? latent.key_value_rank : spec.head_dim);
  if (is_latent) {
    set("attention.key_length_mla", spec.head_dim);
    set("attention.value_length_mla", latent.value_dim);
    set("attention.kv_lora_rank", latent.key_value_rank);
    set("attention.q_lora_rank", latent.query_rank);
  }
  if (spec.score_softcap > 0) {
    set("attn_logit_softcapping", spec.score_softcap);
  }
  if (spec.has_layer(sdk::LayerType::linear_attention)) {
    set("full_attention_interval", *model.full_every);
    set("ssm.conv_kernel", spec.delta.convolution_width);
    set("ssm.state_size", spec.delta.key_dim);
    set("ssm.group_count", spec.delta.key_heads);
    set("ssm.time_step_rank", spec.delta.value_heads);
    set("ssm.inner_size", spec.delta.value_heads * spec.delta.value_dim);
    // The pairs take turns among an image's three axes, which for text are all the same.
    const auto pairs = static_cast<int32_t>(spec.rope_dim / 2);
    set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  } else if (model.full_every || model.architecture->windows == Architecture::Windows::scaled) {
    set("attention.sliding_window", spec.sliding_window.value_or(model.context));
    set("attention.sliding_window_pattern", model.full_every.value_or(1));
    set("rope.freq_base_swa", spec.rope_sliding_theta.value_or(spec.rope_theta));
  }
}

// Llama 3's and LongRoPE's factors are tensors.
void set_rotary(const sdk::DecoderSpec& spec, const OwnKeys& set) {
  set("rope.freq_base", spec.rope_theta);
  set("rope.dimension_count", spec.rope_dim);
  if (!spec.rope_scaling || spec.rope_scaling->type == "llama3") {
    return;
  }
  const sdk::RopeScaling& scaling = *spec.rope_scaling;
  set("rope.scaling.type", scaling.type.c_str());
  if (scaling.type != "longrope") {
    set("rope.scaling.factor", scaling.factor);
  }
  if (scaling.type != "linear") {
    set("rope.scaling.original_context_length", scaling.original_max_positions);
    set("rope.scaling.attn_factor",
        scaling.attention_factor / (scaling.type == "yarn" ? scaling.usual_attention_factor() : 1));
  }
  if (scaling.type == "yarn") {
    set("rope.scaling.yarn_beta_fast", scaling.beta_fast);
    set("rope.scaling.yarn_beta_slow", scaling.beta_slow);
  }
  if (scaling.query_beta > 0) {
    set("attention.temperature_scale", scaling.query_beta);
  }
}

void set_experts(const Model& model, const OwnKeys& set) {
  const sdk::DecoderSpec& spec = model.spec;
  const sdk::Mixture& mixture = spec.mixture;
  set("expert_count", mixture.experts);
  set("expert_used_count", mixture.active);
  set("expert_feed_forward_length", mixture.width);
  if (!model.architecture->is("deepseek2")) {
    if (mixture.shared_width > 0) {
      set("expert_shared_feed_forward_length", mixture.shared_width);
    }
    return;
  }
  constexpr int64_t softmax = 1;
  constexpr int64_t sigmoid = 2;
  int64_t dense = 0;
  while (!spec.has_experts_in(dense)) {
    ++dense;
  }
  set("leading_dense_block_count", dense);
  set("expert_shared_count", mixture.shared_width / mixture.width);
  set("expert_group_count", mixture.groups);
  set("expert_group_used_count", mixture.active_groups);
  set("expert_gating_func", mixture.has_sigmoid_scores ? sigmoid : softmax);
  set("expert_weights_norm", mixture.normalizes);
  set("expert_weights_scale", mixture.gate_scale);
}

}  // namespace

void set_hyperparameters(const Model& model, Header& header) {
  const sdk::DecoderSpec& spec = model.spec;
  const OwnKeys set{&header, model.architecture->name};
  set("vocab_size", spec.vocab_size);
  set("context_length", model.context);
  set("block_count", spec.layers);
  set("embedding_length", spec.width);
  set("feed_forward_length",
      spec.mixture.layers == std::vector{true} ? spec.mixture.width : spec.mlp_width);
  set(spec.arch.rotary ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
      spec.norm_eps);
  set_attention(model, set);
  if (spec.arch.rotary) {
    set_rotary(spec, set);
  }
  if (spec.mixture.experts > 0) {
    set_experts(model, set);
  }
  if (spec.logit_softcap > 0) {
    set("final_logit_softcapping", spec.logit_softcap);
  }
  if (const sdk::Multipliers& scales = spec.multipliers; model.architecture->is("granite")) {
    set("embedding_scale", scales.embeddings);
    set("residual_scale", scales.residuals);
    set("logit_scale", 1 / scales.logits);
    set("attention.scale",
        scales.scores.value_or(1 / std::sqrt(static_cast<double>(spec.head_dim))));
    set("rope.scaling.finetuned", spec.rotates_in(0));  // For Granite it means that it rotates.
  }
}

}  // namespace trainer::gguf
