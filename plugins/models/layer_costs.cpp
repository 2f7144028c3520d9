#include "layer_costs.h"

#include <algorithm>

#include "mlp_branch.h"

namespace trainer::models {
namespace {

/// For one token.
struct BranchCost {
  int64_t flops = 0;
  int64_t kept_values = 0;
};

BranchCost cost_of_attention(const DecoderConfig& config, int64_t window, int64_t length) {
  const int64_t queries = config.heads * config.head_dim;
  const int64_t keys = config.kv_heads * config.head_dim;
  const sdk::LatentAttention& latent = config.latent;
  // The heads without their padding, and the latent vectors around their norms.
  const int64_t of_latents =
      latent.key_value_rank > 0
          ? (config.heads * latent.value_dim) + (3 * (latent.key_value_rank + latent.query_rank))
          : 0;
  // Only the scores that are seen, and their matmul with the values.
  return {.flops = 2 * queries * window * ((2 * length) - window) / length,
          .kept_values = ((queries + keys) * (config.qk_norm != sdk::QkNorm::none ? 3 : 2)) +
                         (config.attention_gate ? 2 * queries : 0) + of_latents};
}

BranchCost cost_of_delta(const sdk::DeltaSizes& sizes) {
  const int64_t values = sizes.value_heads * sizes.value_dim;
  const int64_t qkv = (2 * sizes.key_heads * sizes.key_dim) + values;
  // The convolution's input and output; then the norm's and the gate's, and their product.
  return {.flops = 6 * values * sizes.key_dim, .kept_values = (2 * qkv) + (6 * values)};
}

/// The values that the experts keep of a token, apart from the shared ones.
int64_t kept_by_experts(const DecoderConfig& config, int64_t parts) {
  const sdk::Mixture& mixture = config.mixture;
  // A clamped activation runs in plain ATen, which keeps its intermediate results.
  const int64_t hidden = (config.arch.gated_mlp ? 3 : 2) + (mixture.swiglu_limit > 0 ? 4 : 0);
  const int64_t of_route =
      (hidden * mixture.width / parts) + config.width + (config.other_biases ? mixture.experts : 0);
  // The router's input and probabilities are in fp32, whatever the run's precision.
  return (mixture.active * of_route) + (2 * (config.width + (2 * mixture.experts)));
}

}  // namespace

void estimate_costs(Block& block, const DecoderConfig& config, int64_t layer,
                    int64_t sequence_length, int64_t parts) {
  const sdk::LayerType type = config.type_of(layer);
  const int64_t window = type == sdk::LayerType::sliding_attention
                             ? std::min(config.sliding_window.value_or(0), sequence_length)
                             : sequence_length;
  const BranchCost branch = type == sdk::LayerType::linear_attention
                                ? cost_of_delta(config.delta)
                                : cost_of_attention(config, window, sequence_length);
  const bool has_experts = config.has_experts_in(layer);
  const int64_t mlp_width = has_experts ? config.mixture.shared_width : config.mlp_width;
  const int64_t hidden = (config.arch.gated_mlp ? 2 : 1) * mlp_width;
  // A norm keeps its input in fp32, whatever the run's precision.
  const int64_t norms_after =
      config.norm_placement == sdk::NormPlacement::both ? 4 * config.width : 0;
  const int64_t cheap =
      config.recompute == Recompute::cheap ? 0 : (2 * config.width) + (mlp_width / parts);
  block.other_flops_per_token = branch.flops;
  block.input_bytes_per_token = 2 * config.width * sizeof(float);
  block.activation_bytes_per_token =
      block.input_bytes_per_token +
      ((((branch.kept_values + hidden) / parts) + norms_after + cheap) * sizeof(float));
  if (type != sdk::LayerType::linear_attention) {
    block.cache_bytes_per_token = 2 * config.kv_heads * config.head_dim * sizeof(float) / parts;
  }
  if (is_long(sequence_length)) {
    const int64_t of_mlp =
        (hidden + (config.recompute == Recompute::cheap ? 0 : mlp_width)) / parts;
    block.chunked_bytes_per_token =
        of_mlp * sizeof(float) * (sequence_length - mlp_chunk_tokens) / sequence_length;
  }
  if (has_experts) {
    block.activation_bytes_per_token += kept_by_experts(config, parts) * sizeof(float);
    block.active_share = static_cast<double>(config.mixture.active) / config.mixture.experts;
  }
}

}  // namespace trainer::models
