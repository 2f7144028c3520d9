#include "families.h"

#include <algorithm>
#include <array>
#include <initializer_list>

namespace trainer::hf {
namespace {

/// Llama's keys and defaults, changed by each of these JSON objects in turn.
Json keys(std::initializer_list<std::string_view> changes) {
  Json all = Json::parse(R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null,
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "rope_theta": 10000})");
  for (const std::string_view change : changes) {
    all.update(Json::parse(change));
  }
  if (!all.contains("hidden_activation")) {
    all["hidden_act"] = "silu";
  }
  return all;
}

constexpr std::string_view bias_keys = R"({"attention_bias": false, "mlp_bias": false})";
constexpr std::string_view layer_keys = R"({"layer_types": null})";
constexpr std::string_view mistral_keys = R"({
    "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "sliding_window": 4096})";
constexpr std::string_view qwen_keys = R"({
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
    "max_window_layers": 28, "layer_types": null})";
constexpr std::string_view gemma_keys = R"({
    "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    "query_pre_attn_scalar": 256, "sliding_window": 4096, "layer_types": null})";
constexpr std::string_view olmo_keys = R"({"vocab_size": 50304, "rms_norm_eps": 1e-5})";
constexpr std::string_view granite_keys = R"({
    "embedding_multiplier": 1, "logits_scaling": 1, "residual_multiplier": 1,
    "attention_multiplier": 1})";
constexpr std::string_view qwen3_5_keys = R"({
    "vocab_size": 248320, "num_attention_heads": 16, "head_dim": 256,
    "max_position_embeddings": 32768, "layer_types": null, "rope_parameters": {},
    "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";

Json without(const char* key, Json defaults) {
  defaults.erase(key);
  return defaults;
}

std::vector<Family> all_families() {
  using enum sdk::DecoderPart;
  const Json unbiased{{"attention_bias", false}};
  const Json gemma_required{{"attention_bias", false}, {"use_bidirectional_attention", false}};
  const OptionValues olmo_traits{{"model.norm_placement", "after"}, {"model.qk_norm", "all_heads"}};
  const OptionValues qwen3_5_traits{
      {"model.qk_norm", true}, {"model.norm_plus_one", true}, {"model.attention_gate", true}};
  const std::vector<Rename> qwen3_5_renames{{delta_query, "linear_attn.in_proj_qkv"},
                                            {delta_key, "linear_attn.in_proj_qkv"},
                                            {delta_value, "linear_attn.in_proj_qkv"},
                                            {delta_query_convolution, "linear_attn.conv1d"},
                                            {delta_key_convolution, "linear_attn.conv1d"},
                                            {delta_value_convolution, "linear_attn.conv1d"}};
  return {
      {.type = "llama",
       .architecture = "LlamaForCausalLM",
       .defaults = keys({bias_keys}),
       .needs_heads_to_divide_width = true},
      {.type = "mistral", .architecture = "MistralForCausalLM", .defaults = keys({mistral_keys})},
      {.type = "ministral",
       .architecture = "MinistralForCausalLM",
       .defaults = keys({mistral_keys, layer_keys})},
      {.type = "ministral3",
       .architecture = "Ministral3ForCausalLM",
       .defaults = keys({mistral_keys, R"({
           "vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128,
           "max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "sliding_window": null,
           "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
               "mscale_all_dim": 1, "original_max_position_embeddings": 16384,
               "beta_fast": 32, "beta_slow": 1, "llama_4_scaling_beta": 0.1}})"})},
      {.type = "qwen2",
       .architecture = "Qwen2ForCausalLM",
       .defaults = keys({qwen_keys}),
       .traits = {{"model.bias", "qkv"}}},
      {.type = "qwen3",
       .architecture = "Qwen3ForCausalLM",
       .defaults = keys({qwen_keys, R"({"head_dim": 128})"}),
       .required = unbiased,
       .traits = {{"model.qk_norm", true}}},
      {.type = "qwen3_5_text",
       .architecture = "Qwen3_5ForCausalLM",
       .defaults =
           keys({qwen3_5_keys, R"({"intermediate_size": 12288, "num_key_value_heads": 4})"}),
       .required = unbiased,
       .traits = qwen3_5_traits,
       .renames = qwen3_5_renames,
       .full_every = 4,
       .full_every_key = "full_attention_interval"},
      {.type = "gemma2",
       .architecture = "Gemma2ForCausalLM",
       .defaults = keys({gemma_keys, R"({"max_position_embeddings": 8192,
           "final_logit_softcapping": 30, "attn_logit_softcapping": 50})"}),
       .required = gemma_required,
       .traits = {{"model.norm_placement", "both"}, {"model.norm_plus_one", true}},
       .full_every = 2,
       .scales_embeddings = true,
       .needs_heads_to_divide_width = true},
      {.type = "gemma3_text",
       .architecture = "Gemma3ForCausalLM",
       .defaults = keys({gemma_keys, R"({"vocab_size": 262208, "max_position_embeddings": 131072,
           "final_logit_softcapping": null, "rope_theta": 1e6, "rope_local_base_freq": 10000})"}),
       .required = gemma_required,
       .traits = {{"model.norm_placement", "both"},
                  {"model.norm_plus_one", true},
                  {"model.qk_norm", true}},
       .full_every = 6,
       .full_every_key = "sliding_window_pattern",
       .scales_embeddings = true,
       .needs_heads_to_divide_width = true},
      {.type = "phi3",
       .architecture = "Phi3ForCausalLM",
       .defaults = keys({R"({
           "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
           "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
           "rms_norm_eps": 1e-5, "sliding_window": null, "partial_rotary_factor": 1})"}),
       .traits = {{"model.fused_weights", true}},
       .renames = {{query, "self_attn.qkv_proj"},
                   {key, "self_attn.qkv_proj"},
                   {value, "self_attn.qkv_proj"},
                   {mlp_gate, "mlp.gate_up_proj"},
                   {mlp_up, "mlp.gate_up_proj"}},
       .has_own_code = true},
      {.type = "olmo2",
       .architecture = "Olmo2ForCausalLM",
       .defaults = keys({olmo_keys}),
       .required = unbiased,
       .traits = olmo_traits},
      {.type = "olmo3",
       .architecture = "Olmo3ForCausalLM",
       .defaults = keys({olmo_keys, layer_keys, R"({"sliding_window": 4096})"}),
       .required = unbiased,
       .traits = olmo_traits,
       .full_every = 4,
       .had_unscaled_windows = true},
      {.type = "smollm3",
       .architecture = "SmolLM3ForCausalLM",
       .defaults = keys({bias_keys, layer_keys, R"({
           "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
           "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
           "tie_word_embeddings": true, "rope_theta": 2e6, "use_sliding_window": false,
           "sliding_window": null, "no_rope_layers": null})"})},
      {.type = "granite",
       .architecture = "GraniteForCausalLM",
       .defaults = keys({bias_keys, granite_keys})},
      // Granite 4, if it has neither experts nor Mamba layers.
      {.type = "granitemoehybrid",
       .architecture = "GraniteMoeHybridForCausalLM",
       .defaults = keys({granite_keys, layer_keys, R"({"shared_intermediate_size": 1024,
           "position_embedding_type": null, "num_local_experts": 8})"}),
       .required = {{"attention_bias", false}, {"num_local_experts", 0}},
       .stated = {{"mamba_n_heads", 1}},
       .traits = {{"model.fused_weights", true}},
       .renames = {{mlp_gate, "shared_mlp.input_linear"},
                   {mlp_up, "shared_mlp.input_linear"},
                   {mlp_down, "shared_mlp.output_linear"}},
       .full_attention = "attention"},
      {.type = "mixtral",
       .architecture = "MixtralForCausalLM",
       .defaults = keys({mistral_keys, R"({
           "sliding_window": null, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
           "num_experts_per_tok": 2})"}),
       .required = {{"router_jitter_noise", 0.0}},
       .renames = {{router, "block_sparse_moe.gate"},
                   {expert_gate, "block_sparse_moe.experts.w1"},
                   {expert_up, "block_sparse_moe.experts.w3"},
                   {expert_down, "block_sparse_moe.experts.w2"}}},
      {.type = "qwen3_moe",
       .architecture = "Qwen3MoeForCausalLM",
       .defaults = keys({R"({
           "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
           "num_hidden_layers": 24, "num_key_value_heads": 4, "max_position_embeddings": 32768,
           "use_sliding_window": false, "sliding_window": 4096, "num_experts": 128,
           "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
           "decoder_sparse_step": 1, "mlp_only_layers": []})"}),
       .required = unbiased,
       .traits = {{"model.qk_norm", true}}},
      {.type = "qwen3_5_moe_text",
       .architecture = "Qwen3_5MoeForCausalLM",
       .defaults = without("intermediate_size", keys({qwen3_5_keys, R"({
           "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
           "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
           "shared_expert_intermediate_size": 512})"})),
       .required = unbiased,
       .traits = qwen3_5_traits,
       .renames = qwen3_5_renames,
       .full_every = 4,
       .full_every_key = "full_attention_interval",
       .stacks_experts = true},
      // Its norm of the queries is as wide as the model, so its heads together must be too.
      {.type = "olmoe",
       .architecture = "OlmoeForCausalLM",
       .defaults = without("head_dim", keys({olmo_keys, R"({
           "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
           "num_attention_heads": 16, "max_position_embeddings": 4096, "num_experts": 64,
           "num_experts_per_tok": 8, "norm_topk_prob": false})"})),
       .required = {{"attention_bias", false}, {"clip_qkv", nullptr}},
       .traits = {{"model.qk_norm", "all_heads"}}},
      {.type = "deepseek_v3",
       .architecture = "DeepseekV3ForCausalLM",
       .defaults = without("head_dim", keys({R"({
           "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
           "num_hidden_layers": 61, "num_attention_heads": 128, "num_key_value_heads": 128,
           "max_position_embeddings": 4096, "kv_lora_rank": 512, "q_lora_rank": 1536,
           "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
           "rope_interleave": true, "n_routed_experts": 256, "num_experts_per_tok": 8,
           "moe_intermediate_size": 2048, "n_shared_experts": 1, "first_k_dense_replace": 3,
           "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
           "routed_scaling_factor": 2.5})"})),
       .required = {{"attention_bias", false},
                    {"scoring_func", "sigmoid"},
                    {"topk_method", "noaux_tc"},
                    {"moe_layer_freq", 1}},
       .has_own_code = true,
       .shared_experts = "shared_experts"},
      {.type = "gpt_oss",
       .architecture = "GptOssForCausalLM",
       .defaults = keys({layer_keys, R"({
           "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
           "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
           "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
           "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4,
           "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
               "beta_fast": 32, "beta_slow": 1, "truncate": false,
               "original_max_position_embeddings": 4096}})"}),
       .required = {{"attention_bias", true}, {"swiglu_limit", 7.0}},
       .traits = {{"model.bias", true},
                  {"model.attention_sinks", true},
                  {"model.expert_swiglu_limit", 7.0}},
       .renames = {{router, "mlp.router"}},
       .full_every = 2,
       .stacks_experts = true,
       .interleaves_experts = true},
  };
}

struct Multimodal {
  const char* type;
  /// That of its language model, unless `text_config` states one.
  const char* text_type;
};

constexpr std::array<Multimodal, 4> multimodal_types{{{"gemma3", "gemma3_text"},
                                                      {"mistral3", "mistral"},
                                                      {"qwen3_5", "qwen3_5_text"},
                                                      {"qwen3_5_moe", "qwen3_5_moe_text"}}};

const Multimodal* multimodal_type_of(const Json& config) {
  const auto* found = std::ranges::find_if(multimodal_types, [&](const Multimodal& each) {
    return member(config, "model_type") == each.type;
  });
  return found != multimodal_types.end() && member(config, "text_config").is_object() ? found
                                                                                      : nullptr;
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all = all_families();
  return all;
}

bool is_multimodal(const Json& config) {
  return multimodal_type_of(config) != nullptr;
}

Json text_config_in(const Json& config) {
  const Multimodal* outer = multimodal_type_of(config);
  if (outer == nullptr) {
    return config;
  }
  Json text = config["text_config"];
  text.emplace("model_type", outer->text_type);
  for (const char* key : {"tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!member(config, key).is_null()) {
      text[key] = config[key];
    }
  }
  return text;
}

const Family* family_of(const Json& config) {
  const Json text = text_config_in(config);
  // `AutoConfig` does the same.
  const bool is_ministral =
      member(config, "model_type") == "mistral" && config.contains("layer_types");
  const auto found = std::ranges::find_if(families(), [&](const Family& family) {
    return (is_ministral ? Json("ministral") : member(text, "model_type")) == family.type;
  });
  return found != families().end() ? &*found : nullptr;
}

}  // namespace trainer::hf
