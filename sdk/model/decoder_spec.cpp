#include <trainer/sdk/model/decoder_spec.h>

#include <array>
#include <format>
#include <utility>

#include <trainer/sdk/io/spelling.h>

namespace trainer::sdk {
namespace {

/// Every format stores these, and every checkpoint must state them.
constexpr std::array<std::string_view, 7> size_options{
    "layers", "width", "heads", "kv_heads", "head_dim", "mlp_width", "vocab_size"};

/// The model's other options. They do not change what given weights compute in evaluation.
constexpr std::array<std::string_view, 12> training_options{"preset",
                                                            "init_std",
                                                            "embedding_init_std",
                                                            "output_init_std",
                                                            "mlp_output_init_std",
                                                            "dropout",
                                                            "recompute",
                                                            "router.aux_loss_weight",
                                                            "router.z_loss_weight",
                                                            "router.balance",
                                                            "router.bias_rate",
                                                            "mtp_loss_weight"};

/// Checks the values of a file as the host checks those of a user.
void fill_options(Options& options, const OptionValues& values, const std::string& origin) {
  constexpr std::string_view prefix = "model.";
  if (const auto name = values.find("model.name");
      name != values.end() && name->second != Value("decoder")) {
    throw Refusal(std::format("{} has model.name = {}, and only a decoder can be converted", origin,
                              name->second.to_toml()));
  }
  DecoderSpec::declare_options(options);
  for (const auto& [key, value] : values) {
    if (!key.starts_with(prefix) || key == "model.name" || value.empty()) {
      continue;
    }
    if (const std::string name = key.substr(prefix.size()); options.find(name) != nullptr) {
      options.set(name, value, origin);
    } else if (std::ranges::count(training_options, name) == 0) {
      throw Refusal(std::format("{} has {}, which no layout has a place for", origin, key));
    }
  }
  const auto require = [&](std::string_view name) {
    if (!options.has(name)) {
      throw Refusal(std::format("{} does not tell its model.{}", origin, name));
    }
  };
  require("arch");
  std::ranges::for_each(size_options, require);
}

struct LayerModules {
  DecoderModule& add(DecoderPart part, std::string_view name, Shape shape, bool has_bias = false) {
    return modules[part] = {part, layer, std::format("layers.{}.{}", layer, name), std::move(shape),
                            has_bias};
  }

  int64_t layer = 0;
  DecoderModules modules;
};

void add_attention(const DecoderSpec& spec, LayerModules& found) {
  using enum DecoderPart;
  const int64_t queries = spec.heads * spec.head_dim;
  const int64_t keys = spec.kv_heads * spec.head_dim;
  found.add(query, "self_attn.q_proj", {queries * (spec.attention_gate ? 2 : 1), spec.width},
            spec.qkv_bias);
  found.add(key, "self_attn.k_proj", {keys, spec.width}, spec.qkv_bias);
  found.add(value, "self_attn.v_proj", {keys, spec.width}, spec.qkv_bias);
  if (spec.qk_norm != QkNorm::none) {
    const bool is_whole = spec.qk_norm == QkNorm::all_heads;
    found.add(query_norm, "self_attn.q_norm", {is_whole ? queries : spec.head_dim});
    found.add(key_norm, "self_attn.k_norm", {is_whole ? keys : spec.head_dim});
  }
  if (spec.attention_sinks) {
    found.add(sinks, "self_attn.sinks", {spec.heads}).is_bare = true;
  }
  found.add(attention_output, "self_attn.o_proj", {spec.width, queries}, spec.other_biases);
}

// In each head the channels that rotate come last, and those of the keys serve all heads.
void add_latent_attention(const DecoderSpec& spec, LayerModules& found) {
  using enum DecoderPart;
  const auto [rank, query_rank, value_dim, interleaves_pairs] = spec.latent;
  const int64_t queries = spec.heads * spec.head_dim;
  if (query_rank > 0) {
    found.add(query_down, "self_attn.q_a_proj", {query_rank, spec.width});
    found.add(query_latent_norm, "self_attn.q_a_layernorm", {query_rank});
    found.add(query, "self_attn.q_b_proj", {queries, query_rank});
  } else {
    found.add(query, "self_attn.q_proj", {queries, spec.width});
  }
  found.add(key_value_down, "self_attn.kv_a_proj_with_mqa", {rank + spec.rope_dim, spec.width});
  found.add(key_value_latent_norm, "self_attn.kv_a_layernorm", {rank});
  found.add(key_value_up, "self_attn.kv_b_proj",
            {spec.heads * (spec.head_dim - spec.rope_dim + value_dim), rank});
  found.add(attention_output, "self_attn.o_proj", {spec.width, spec.heads * value_dim});
}

// Queries, keys and values are apart, so that tensor parallelism can split each by its heads.
void add_gated_delta(const DecoderSpec& spec, LayerModules& found) {
  using enum DecoderPart;
  const DeltaSizes& sizes = spec.delta;
  const int64_t keys = sizes.key_heads * sizes.key_dim;
  const int64_t values = sizes.value_heads * sizes.value_dim;
  found.add(delta_query, "linear_attn.in_proj_q", {keys, spec.width});
  found.add(delta_key, "linear_attn.in_proj_k", {keys, spec.width});
  found.add(delta_value, "linear_attn.in_proj_v", {values, spec.width});
  found.add(delta_gate, "linear_attn.in_proj_z", {values, spec.width});
  found.add(delta_beta, "linear_attn.in_proj_b", {sizes.value_heads, spec.width});
  found.add(delta_step, "linear_attn.in_proj_a", {sizes.value_heads, spec.width});
  found.add(delta_query_convolution, "linear_attn.conv1d_q", {keys, 1, sizes.convolution_width});
  found.add(delta_key_convolution, "linear_attn.conv1d_k", {keys, 1, sizes.convolution_width});
  found.add(delta_value_convolution, "linear_attn.conv1d_v", {values, 1, sizes.convolution_width});
  found.add(delta_log_rate, "linear_attn.A_log", {sizes.value_heads}).is_bare = true;
  found.add(delta_step_bias, "linear_attn.dt_bias", {sizes.value_heads}).is_bare = true;
  found.add(delta_norm, "linear_attn.norm", {sizes.value_dim});
  found.add(delta_output, "linear_attn.out_proj", {spec.width, values});
}

void add_mlp(const DecoderSpec& spec, LayerModules& found, const std::string& name, int64_t width) {
  using enum DecoderPart;
  if (spec.arch.gated_mlp) {
    found.add(mlp_gate, name + ".gate_proj", {width, spec.width}, spec.other_biases);
  }
  found.add(mlp_up, name + ".up_proj", {width, spec.width}, spec.other_biases);
  found.add(mlp_down, name + ".down_proj", {spec.width, width}, spec.other_biases);
}

void add_experts(const DecoderSpec& spec, LayerModules& found) {
  using enum DecoderPart;
  const Mixture& mixture = spec.mixture;
  found.add(router, "mlp.gate", {mixture.experts, spec.width}, spec.other_biases);
  if (mixture.has_choice_bias) {
    found.add(choice_bias, "mlp.gate.e_score_correction_bias", {mixture.experts}).is_bare = true;
  }
  if (spec.arch.gated_mlp) {
    found.add(expert_gate, "mlp.experts.gate_proj", {mixture.experts, mixture.width, spec.width},
              spec.other_biases);
  }
  found.add(expert_up, "mlp.experts.up_proj", {mixture.experts, mixture.width, spec.width},
            spec.other_biases);
  found.add(expert_down, "mlp.experts.down_proj", {mixture.experts, spec.width, mixture.width},
            spec.other_biases);
  if (mixture.has_shared_gate) {
    found.add(shared_expert_gate, "mlp.shared_expert_gate", {1, spec.width});
  }
  if (mixture.shared_width > 0) {
    add_mlp(spec, found, "mlp.shared_expert", mixture.shared_width);
  }
}

}  // namespace

DecoderSpec DecoderSpec::from_options(const OptionValues& values, const std::string& origin) {
  Options options("model");
  fill_options(options, values, origin);
  return resolve(options);
}

DecoderSpec DecoderSpec::for_export(const OptionValues& values, std::string_view supported,
                                    std::string_view trouble) {
  Options options("model");
  fill_options(options, values, "the checkpoint");
  DecoderSpec spec = resolve(options);
  const std::vector<std::string> listed = split(supported, ' ');
  for (const Option* option : options.declared()) {
    const std::string& name = option->name();
    const Value& value = options.value(name);
    // False is a choice too, where the default may be true.
    if (value.empty() || (value == Value(false) && option->describe_default().empty()) ||
        std::ranges::count(size_options, name) > 0) {
      continue;
    }
    const bool is_word = value.holds<std::string>();
    const std::string text = is_word ? value.string() : value.to_toml();
    if (std::ranges::count(listed, name + '=' + text) == 0 &&
        (is_word || std::ranges::count(listed, name) == 0)) {
      throw Refusal(std::format("{}: it has no place for model.{} = {}", trouble, name, text));
    }
  }
  return spec;
}

DecoderModules DecoderSpec::layer_modules(int64_t layer) const {
  using enum DecoderPart;
  LayerModules found{layer};
  const bool norm_bias = other_biases && arch.norm == Architecture::Norm::layer;
  const bool has_norms_after = norm_placement != NormPlacement::before;
  // These are the names of `transformers`, where one of them depends on the family.
  if (norm_placement != NormPlacement::after) {
    found.add(norm_before_attention, "input_layernorm", {width}, norm_bias);
    found.add(norm_before_mlp,
              has_norms_after ? "pre_feedforward_layernorm" : "post_attention_layernorm", {width},
              norm_bias);
  }
  if (has_norms_after) {
    found.add(norm_after_attention, "post_attention_layernorm", {width}, norm_bias);
    found.add(norm_after_mlp, "post_feedforward_layernorm", {width}, norm_bias);
  }
  if (type_of(layer) == LayerType::linear_attention) {
    add_gated_delta(*this, found);
  } else {
    (latent.key_value_rank > 0 ? add_latent_attention : add_attention)(*this, found);
  }
  has_experts_in(layer) ? add_experts(*this, found) : add_mlp(*this, found, "mlp", mlp_width);
  return std::move(found.modules);
}

DecoderModules DecoderSpec::outer_modules() const {
  using enum DecoderPart;
  DecoderModules found;
  const auto add = [&](DecoderPart part, const char* name, Shape shape) -> DecoderModule& {
    return found[part] = {part, std::nullopt, name, std::move(shape)};
  };
  add(token_embedding, "embed_tokens", {vocab_size, width});
  if (!arch.rotary) {
    add(position_embedding, "embed_positions", {max_positions.value_or(0), width});
  }
  add(final_norm, "norm", {width}).has_bias =
      other_biases && arch.norm == Architecture::Norm::layer;
  add(head, "lm_head", {vocab_size, width}).is_tied = tie_embeddings;
  return found;
}

std::vector<DecoderModule> DecoderSpec::modules() const {
  std::vector<DecoderModule> all;
  for (const auto& [part, module] : outer_modules()) {
    for (int64_t layer = 0; part == DecoderPart::final_norm && layer < layers; ++layer) {
      for (const auto& entry : layer_modules(layer)) {
        all.push_back(entry.second);
      }
    }
    all.push_back(module);
  }
  return all;
}

}  // namespace trainer::sdk
