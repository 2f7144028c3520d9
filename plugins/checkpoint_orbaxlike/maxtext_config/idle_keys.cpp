// Keys that change no result, whatever their values.
#include "sections.h"

namespace trainer::orbax::maxtext_config {

void pass_over_idle_keys(Translation& keys) {
  keys.take("base_config");
  // Without it, MaxText either lets the overrides win too or refuses them.
  keys.take("override_model_config");
  keys.pass_over(
      "hardware jax_* enable_jax_profiler skip_jax_distributed_system enable_single_controller "
      "subslice_shape compile* internal_compile* shardy enable_nnx pure_nnx* max_checkify "
      "max_inflight_computations dcn_bandwidth_* elastic_* write_estimator_result",
      "They are for JAX, the hardware and the cluster");
  keys.pass_over(
      "mesh_axes *logical_axis_rules* data_sharding input_data_sharding_logical_axes shard_mode "
      "sharding_strategy shard_optimizer_over_data custom_mesh* allow_split_physical_axes "
      "optimize_mesh_for_tpu_v6e context_parallel_* *context_sharding check_vma debug_sharding "
      "remove_size_one_mesh_axis_from_type dense_fsdp_use_two_stage_all_gather model_fsdp_ag_once "
      "pipeline_* num_pipeline_* num_layers_per_pipeline_stage scan_* set_remat_policy_on_* "
      "param_scan_axis *_memory_host_offload te_comm_gemm_overlap",
      "They place arrays on devices, which trainer does by its mesh");
  keys.pass_over(
      "attention fused_qkv fused_mlp use_iota_embed num_vocab_tiling vocab_tiling_ag_once sa_* "
      "local_sa_* *use_splash_scheduler use_*_splash use_max_logit_estimate cost_estimate_flops_* "
      "dq_reduction_steps ring_scan_unroll force_q_layout enable_padding_causal_mask "
      "decoder_layer_input context mlpwi mlpwi_[01] mlpwo query_proj key_proj value_proj qkv_proj "
      "kv_proj query_wa_proj kv_wa_proj out_proj attention_out engram",
      "They choose kernels, and what those keep in memory");
  keys.pass_over(
      "matmul_precision activations_in_float32 logits_dot_in_fp32 cast_logits_to_fp32 "
      "float32_qk_product float32_logits",
      "They change only the rounding, which follows precision.dtype");
  keys.pass_over(
      "checkpoint_storage_* checkpoint_todelete_* enable_orbax_v1 colocated_python_checkpointing "
      "enable_autocheckpoint save_checkpoint_on_start mtc_data_parallelism use_replicator_service "
      "replicator_backup_interval_minutes force_unroll",
      "They tune Orbax's library");
  keys.pass_over(
      "metrics_file gcs_metrics save_config_to_gcs log_config *goodput* *step_deviation* "
      "monitor_step_time_deviation *_for_gcp_monitoring heartbeat_reporting_interval_in_seconds "
      "*vertex_tensorboard* *wandb* managed_mldiagnostics* enable_checkpoint_cloud_logger "
      "enable_cloud_logging *bigquery* enable_tunix_perf_metrics eval_start_step",
      "The run's folder always gets metrics.jsonl, with goodput, and nothing is uploaded");
  keys.pass_over(
      "dump_* *stack_trace* hide_profiler_step_metric profile_cleanly profile_power_events xprof_* "
      "enable_tpu_profiling_options tpu_num_* debug",
      "They are for MaxText's debugging tools");
  keys.pass_over(
      "model_call_mode prompt max_prefill_predict_length load_from_prefill_dir prefill_* decode_* "
      "autoregressive_decode_assert inference_* generate_slice enable_model_warmup "
      "enable_llm_inference_pool multi_sampling return_log_prob stack_prefill_result_cache "
      "ar_cache_axis_order compute_axis_order reshape_q prometheus_port use_ragged_attention "
      "ragged_block_size pagedattn_* use_chunked_prefill *prefix_caching* quantize_kvcache "
      "kv_quant_* vllm_* use_tunix_gradient_accumulation",
      "They are for inference, and MaxText's other programs");
  keys.pass_over(
      "emb_dim mlp_dim num_decoder_layers num_kv_heads num_query_heads ici_parallelism "
      "dcn_parallelism using_pipeline_parallelism num_target_devices global_batch_size_to_* "
      "micro_batch_size_to_* rampup_end_step rampup_samples_per_increment_to_load checkpoint_dir "
      "metrics_dir tensorboard_dir tensors_on_device tensors_to_offload",
      "MaxText works them out anew from other keys");
}

}  // namespace trainer::orbax::maxtext_config
