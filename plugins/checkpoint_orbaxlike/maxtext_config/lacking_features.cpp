// Features that would change the result. Each has a switch, which is refused when it is on, and
// settings that mean nothing while it is off.
#include <string_view>

#include "sections.h"

namespace trainer::orbax::maxtext_config {
namespace {

struct LackingFeature {
  const char* switch_key;
  Value off;
  std::string_view name;
  std::string_view settings;
  /// If this option of ours has been set, the feature has been translated.
  const char* our_option = "";
};

}  // namespace

void refuse_lacking_features(Translation& keys) {
  const Value no_items = Value::List();
  const LackingFeature features[] = {
      {"num_experts", 1, "mixtures of experts in this block",
       "num_experts_per_tok megablox sparse_matmul capacity_factor load_balance_loss_weight "
       "use_random_routing use_custom_sort_vjp use_ring_of_experts w[io]_tile_* norm_topk_prob "
       "expert_shard_attention_option moe_* *_moe_* fsdp_shard_on_exp shard_exp_on_fsdp "
       "use_2d_fsdp_sharding first_num_dense_layers first_num_hash_layers shared_experts routed_* "
       "n_routing_groups topk_routing_group use_batch_split_schedule batch_split_factor "
       "float32_weight_sum float32_gate_logits mlp_activations_limit ragged_buffer_factor "
       "ragged_gather_* use_ragged_sort use_gather_mosaic_kernel *_gmm use_gmm_v2 "
       "dense_init_scale",
       "model.experts"},
      {"attention_type", "global",
       "chunked, latent and other kinds of attention than the block's own",
       "sliding_window_size chunk_attn_window_size local_rope_* global_rope_* global_head_dim "
       "global_num_kv_heads mla_* ?_lora_rank kv_lora_rank qk_nope_head_dim qk_rope_head_dim "
       "v_head_dim use_sliced_mla_proj o_groups compress_ratios compressed_rope_max_timescale "
       "gdn_* use_qk_norm_in_gdn v_norm_with_scale",
       "model.latent.kv_rank"},
      {"attention_bias", false, "this key's biases in attention", "", "model.expert_swiglu_limit"},
      {"mlp_bias", false, "this key's biases in the MLP", "", "model.expert_swiglu_limit"},
      {"attention_output_dim", -1, "another width for attention's output"},
      {"qk_norm_with_scale", true, "norms of queries and keys without a scale"},
      {"share_kv_projections", false, "one projection for keys and values"},
      {"num_kv_shared_layers", 0, "layers that share keys and values", "use_double_wide_mlp"},
      {"hidden_size_per_layer_input", 0, "embeddings for each layer", "vocab_size_per_layer_input"},
      {"nope_layer_interval", -1, "layers without positions", "temperature_tuning"},
      {"partial_rotary_factor", 1, "the rotation of a part of each head"},
      {"use_untrainable_positional_embedding", false, "sinusoidal positions"},
      {"use_mrope", false, "multimodal rotary positions", "mrope_section position_id_per_seconds"},
      {"moba", false, "mixtures of block attention", "moba_*"},
      {"use_indexer", false, "sparse attention with an indexer", "indexer_*"},
      {"use_qk_clip", false, "the clipping of queries and keys", "qk_clip_threshold"},
      {"mhc_expansion_rate", 1, "hyper-connections", "*mhc_* sinkhorn_iterations"},
      {"engram_layers", no_items, "n-gram memories", "engram_*"},
      {"mtp_num_layers", 0, "multi-token prediction by several layers or in this block", "mtp_*",
       "model.mtp_loss_weight"},
      {"use_multimodal", false, "images as input",
       "*_for_vit *_image_column image_* video_* vision_* freeze_vision_encoder_params dtype_mm "
       "max_num_images_per_example"},
      {"use_audio", false, "audio as input",
       "*_for_audio audio_* freeze_audio_encoder_params use_audio_in_video"},
      {"quantization", "", "quantised training",
       "constant_bound_config replicate_quant_scale quant_cfg_path use_qwix_quantization "
       "use_manual_quantization *_quantization_calibration_method quantization_local_shard_count "
       "save_quantized_params_path"},
      {"checkpoint_is_quantized", false, "a reader of quantised checkpoints"},
      {"experimental_sa_quant_q_fp8", false, "attention in fp8"},
      {"experimental_sa_quant_k_fp8", false, "attention in fp8"},
      {"weight_sparsity_n",
       {},
       "MaxText's sparsity; see the transform sparsity",
       "weight_sparsity_*"},
      {"training_objective", "causal_lm", "other objectives than the next token",
       "block_diffusion_* causal_block_size"},
      {"z_loss_multiplier", 0, "a z-loss"},
      {"use_dpo", false, "preference training", "dpo_* dpo"},
      {"teacher_overrides", {}, "distillation", "student_overrides distill_*"},
      {"lora.enable_lora", false, "a translation of this key; see the transform lora", "lora"},
      {"use_grpo", false, "reinforcement learning"},
      {"rl", {}, "reinforcement learning"},
      {"loss_algo", {}, "reinforcement learning"},
      {"enable_diloco", false, "DiLoCo",
       "diloco_* enable_streaming_diloco num_diloco_fragments use_sequential_layers "
       "*communication_overlapping_*"},
      {"skip_step_on_spikes", false, "this rule for spikes; see run.on_divergence",
       "skip_step_interval skip_step_scaling_factor"},
      {"trainable_parameters_mask", no_items,
       "masks over MaxText's names; freeze an optimizer.group"},
      {"adamw_mask", no_items, "masks over MaxText's names; set an optimizer.group's weight_decay"},
      {"lora_input_adapters_path", "", "a reader of MaxText's adapters", "hf_lora_adapter_path"},
      {"checkpoint_conversion_fn",
       {},
       "conversions in Python; run.init_from takes Hugging Face's models"},
      {"source_checkpoint_layout", "orbax", "this key; run.init_from tells a checkpoint's format"},
  };
  // All switches are read first, since the glob of another feature's settings may match one.
  for (const LackingFeature& feature : features) {
    if (keys.option(feature.our_option).empty()) {
      keys.require(feature.switch_key, feature.off, feature.name);
    }
  }
  if (keys.has("rl") || keys.has("loss_algo")) {
    // The many settings of a refused feature would bury the refusal.
    keys.pass_over("*", "");
  }
  for (const LackingFeature& feature : features) {
    keys.pass_over(feature.settings,
                   keys.option(feature.our_option).empty()
                       ? "They are for features that are off"
                       : "They choose MaxText's kernels, or are for other blocks");
  }
  keys.pass_over(
      "rope_type rope_min_timescale rope_max_timescale rope_linear_scaling_factor rope_use_scale "
      "rope_factor rope_interleave rope_pairwise rope_truncate rope_attention_scaling beta_fast "
      "beta_slow mscale *max_position_embeddings",
      "They are for another kind of positions");
}

}  // namespace trainer::orbax::maxtext_config
