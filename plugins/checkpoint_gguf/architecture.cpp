#include "architecture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <functional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::gguf {
namespace {

using sdk::DecoderSpec;
using sdk::LayerType;
using enum Architecture::Windows;

/// The options that `features_of` has been written for.
constexpr std::string_view known_options =
    "arch=gpt2 arch=llama max_positions bias bias=qkv tie_embeddings activation=gelu "
    "activation=gelu_tanh activation=silu fused_weights norm_eps norm_placement=before "
    "norm_placement=after norm_placement=both norm_plus_one layer_types sliding_window qk_norm "
    "qk_norm=all_heads score_softcap attention_sinks attention_gate delta.key_heads "
    "delta.value_heads delta.key_dim delta.value_dim delta.convolution_width latent.kv_rank "
    "latent.query_rank latent.value_dim latent.interleave rope_theta rope_sliding_theta rope_dim "
    "rope_layers rope_scaling.type=linear rope_scaling.type=llama3 rope_scaling.type=yarn "
    "rope_scaling.type=longrope rope_scaling.factor rope_scaling.low_freq_factor "
    "rope_scaling.high_freq_factor rope_scaling.original_max_positions "
    "rope_scaling.attention_factor rope_scaling.beta_fast rope_scaling.beta_slow "
    "rope_scaling.truncate rope_scaling.query_beta rope_scaling.short_factor "
    "rope_scaling.long_factor score_scale logit_scale embedding_scale residual_scale logit_softcap "
    "mup.base_width mup.base_mlp_width mup.embeddings_scale mup.output_logits_alpha "
    "mup.attention_logits_alpha mup.scale_output_logits_by_d mup.scale_qk_dot_by_d experts "
    "active_experts expert_width expert_layers expert_swiglu_limit shared_experts "
    "shared_expert_width shared_expert_gate router.scores=softmax router.scores=sigmoid "
    "router.choice_bias router.groups router.active_groups router.scale router.normalize";

/// Every architecture can take these, since they change only the weights.
constexpr std::string_view always_allowed = "fused_weights logit_scale";

const std::string any_scale = "rope_scaling.type=linear rope_scaling.type=yarn ";
const std::string like_llama =
    any_scale + "rope_scaling.type=llama3 rope_scaling.type=longrope kv_heads head_dim ";
const std::string gated_delta = "layer_types=linear_attention qk_norm=true attention_gate ";

/// A model gets the first that fits and whose mark it has, or else the first that fits.
const std::array architectures{
    Architecture{.name = "gpt2", .needs = "arch=gpt2", .allows = "activation=gelu"},
    Architecture{
        .name = "llama", .allows = like_llama + "bias=qkv bias=true", .rotates_neighbours = true},
    Architecture{
        .name = "llama", .needs = "experts", .allows = like_llama, .rotates_neighbours = true},
    Architecture{.name = "mistral3",
                 .allows = like_llama + "rope_scaling.beta_fast rope_scaling.query_beta",
                 .rotates_neighbours = true},
    Architecture{.name = "granite",
                 .allows = like_llama + "bias=qkv bias=true rope_layers=[false]",
                 .mark = "logit_scale",
                 .rotates_neighbours = true},
    Architecture{.name = "smollm3",
                 .needs = "rope_layers=[true,true,true,false]",
                 .allows = any_scale + "kv_heads head_dim",
                 .rotates_neighbours = true},
    Architecture{
        .name = "qwen2", .needs = "bias=qkv", .allows = any_scale + "kv_heads", .mark = "bias=qkv"},
    Architecture{
        .name = "qwen3", .needs = "qk_norm=true", .allows = any_scale + "kv_heads head_dim"},
    Architecture{.name = "qwen3moe",
                 .needs = "qk_norm=true experts",
                 .allows = any_scale + "kv_heads head_dim"},
    Architecture{
        .name = "qwen35", .needs = gated_delta, .allows = any_scale + "kv_heads head_dim rope_dim"},
    Architecture{.name = "qwen35moe",
                 .needs = gated_delta + "experts shared_experts shared_expert_gate",
                 .allows = any_scale + "kv_heads head_dim rope_dim"},
    Architecture{.name = "gemma2",
                 .needs = "norm_placement=both activation=gelu score_softcap logit_softcap",
                 .allows = any_scale + "kv_heads head_dim",
                 .windows = scaled},
    Architecture{.name = "gemma3",
                 .needs = "norm_placement=both activation=gelu qk_norm=true",
                 .allows = "rope_scaling.type=linear kv_heads head_dim logit_softcap",
                 .windows = unscaled},
    Architecture{.name = "phi3",
                 .allows = any_scale + "rope_scaling.type=longrope kv_heads rope_dim",
                 .mark = "fused_weights"},
    Architecture{.name = "olmo2",
                 .needs = "norm_placement=after qk_norm=all_heads",
                 .allows = any_scale + "kv_heads",
                 .needs_head = true,
                 .windows = unscaled},
    Architecture{.name = "olmoe",
                 .needs = "qk_norm=all_heads experts router.normalize=false",
                 .allows = any_scale,
                 .needs_head = true},
    Architecture{.name = "deepseek2",
                 .needs = "latent.kv_rank experts shared_experts",
                 .allows = "rope_scaling.type=yarn head_dim rope_dim expert_layers "
                           "router.scores=sigmoid router.choice_bias router.groups "
                           "router.normalize=false",
                 .rotates_neighbours = true},
    Architecture{.name = "gpt-oss",
                 .needs = "experts expert_swiglu_limit=7 attention_sinks bias=true",
                 .allows = any_scale + "kv_heads head_dim",
                 .needs_head = true,
                 .windows = scaled},
};

using Features = std::set<std::string>;

Features features_in(std::string_view list) {
  const std::vector<std::string> words = sdk::split(list, ' ');
  Features features(words.begin(), words.end());
  features.erase("");
  return features;
}

bool in_all_layers(const DecoderSpec& spec, const std::function<bool(int64_t)>& holds) {
  return std::ranges::all_of(std::views::iota(int64_t{0}, spec.layers), holds);
}

Features features_of(const DecoderSpec& spec) {
  Features features;
  const auto add_if = [&](bool holds, std::string feature) {
    if (holds) {
      features.insert(std::move(feature));
    }
  };
  const bool is_gpt2 = !spec.arch.rotary;
  add_if(is_gpt2, "arch=gpt2");
  add_if(!is_gpt2 && spec.qkv_bias, spec.other_biases ? "bias=true" : "bias=qkv");
  // llama.cpp has one GELU, the tanh form, and takes it for both.
  add_if(is_gpt2 ? spec.activation != "gelu_tanh" : spec.activation != "silu",
         spec.activation == "silu" ? "activation=silu" : "activation=gelu");
  add_if(spec.kv_heads != spec.heads, "kv_heads");
  add_if(spec.heads * spec.head_dim != spec.width, "head_dim");
  add_if(spec.fused_weights, "fused_weights");
  add_if(spec.multipliers != sdk::Multipliers(), "logit_scale");
  add_if(spec.norm_placement == sdk::NormPlacement::after, "norm_placement=after");
  add_if(spec.norm_placement == sdk::NormPlacement::both, "norm_placement=both");
  add_if(spec.qk_norm == sdk::QkNorm::each_head, "qk_norm=true");
  add_if(spec.qk_norm == sdk::QkNorm::all_heads, "qk_norm=all_heads");
  add_if(spec.score_softcap > 0, "score_softcap");
  add_if(spec.logit_softcap > 0, "logit_softcap");
  add_if(spec.attention_sinks, "attention_sinks");
  add_if(spec.attention_gate, "attention_gate");
  add_if(spec.has_layer(LayerType::linear_attention), "layer_types=linear_attention");
  add_if(spec.latent.key_value_rank > 0, "latent.kv_rank");

  add_if(!is_gpt2 && spec.rope_dim != spec.head_dim, "rope_dim");
  if (spec.rope_layers != std::vector{true}) {
    const bool skips_each_fourth = in_all_layers(
        spec, [&](int64_t layer) { return spec.rotates_in(layer) == (layer % 4 != 3); });
    features.insert(spec.rope_layers == std::vector{false} ? "rope_layers=[false]"
                    : skips_each_fourth                    ? "rope_layers=[true,true,true,false]"
                                                           : "rope_layers");
  }
  if (const std::optional<sdk::RopeScaling>& scaling = spec.rope_scaling) {
    const sdk::RopeScaling usual;
    features.insert("rope_scaling.type=" + scaling->type);
    add_if(scaling->beta_fast != usual.beta_fast || scaling->beta_slow != usual.beta_slow,
           "rope_scaling.beta_fast");
    add_if(scaling->query_beta > 0, "rope_scaling.query_beta");
  }

  if (const sdk::Mixture& mixture = spec.mixture; mixture.experts > 0) {
    features.insert("experts");
    add_if(mixture.layers != std::vector{true}, "expert_layers");
    add_if(mixture.shared_width > 0, "shared_experts");
    add_if(mixture.has_shared_gate, "shared_expert_gate");
    add_if(mixture.has_sigmoid_scores, "router.scores=sigmoid");
    add_if(mixture.has_choice_bias, "router.choice_bias");
    add_if(mixture.groups > 1, "router.groups");
    add_if(!mixture.normalizes, "router.normalize=false");
    add_if(mixture.swiglu_limit > 0, std::format("expert_swiglu_limit={}", mixture.swiglu_limit));
  }
  return features;
}

constexpr std::string_view trouble = "llama.cpp cannot run this model";

/// What keeps the architecture from the model, as phrases.
std::vector<std::string> mismatches(const Architecture& architecture, const Features& features) {
  const Features needed = features_in(architecture.needs);
  const Features allowed = features_in(std::format("{} {}", architecture.allows, always_allowed));
  std::vector<std::string> phrases;
  for (const std::string& feature : features) {
    if (!needed.contains(feature) && !allowed.contains(feature)) {
      phrases.push_back("has no place for model." + feature);
    }
  }
  for (const std::string& feature : needed) {
    if (!features.contains(feature)) {
      phrases.push_back("needs model." + feature);
    }
  }
  return phrases;
}

const Architecture& architecture_for(const DecoderSpec& spec) {
  const Features features = features_of(spec);
  const Architecture& nearest = *std::ranges::min_element(architectures, {}, [&](const auto& one) {
    return std::pair(mismatches(one, features).size(), !features.contains(one.mark));
  });
  if (const std::vector<std::string> phrases = mismatches(nearest, features); !phrases.empty()) {
    throw Refusal(std::format("{}: its nearest architecture, {}, {}. Export it with --to=hf",
                              trouble, nearest.name, sdk::join(phrases, ", and ")));
  }
  return nearest;
}

void check_sizes(const DecoderSpec& spec, const Architecture& architecture) {
  const auto require = [&](bool holds, std::string_view need) {
    if (!holds) {
      throw Refusal(std::format("{}: its architecture {} needs {}. Export it with --to=hf", trouble,
                                architecture.name, need));
    }
  };
  require(spec.tie_embeddings || !architecture.is("gemma2"), "model.tie_embeddings = true");
  require(spec.delta.key_dim == spec.delta.value_dim,
          "model.delta.value_dim to equal model.delta.key_dim");
  if (architecture.is("deepseek2")) {
    const sdk::Mixture& mixture = spec.mixture;
    require(in_all_layers(spec,
                          [&](int64_t layer) {
                            return layer == 0 || spec.has_experts_in(layer) ||
                                   !spec.has_experts_in(layer - 1);
                          }),
            "the layers without experts to come first");
    require(mixture.shared_width % mixture.width == 0,
            "shared experts that are as wide as the others");
    require(mixture.groups == 1 || mixture.active_groups < mixture.groups,
            "fewer model.router.active_groups than groups");
    // It takes these depths for DeepSeek-V2-Lite's.
    require(spec.latent.query_rank == 0 || (spec.layers != 26 && spec.layers != 27),
            "a model of 26 or 27 layers to have no model.latent.query_rank");
  }
}

std::optional<int64_t> period_of_full_attention(const DecoderSpec& spec) {
  for (int64_t period = 0; period <= spec.layers; ++period) {
    if (in_all_layers(spec, [&](int64_t layer) {
          return (spec.type_of(layer) == LayerType::full_attention) ==
                 (period > 0 && (layer + 1) % period == 0);
        })) {
      return period;
    }
  }
  return std::nullopt;
}

bool has_its_windows(const Architecture& architecture, const DecoderSpec& spec) {
  const std::optional<double>& theta = spec.rope_sliding_theta;
  if (architecture.windows == scaled) {
    return !theta;
  }
  return architecture.windows == unscaled && (theta || !spec.rope_scaling) &&
         (!architecture.is("olmo2") || theta.value_or(spec.rope_theta) == spec.rope_theta);
}

sdk::Multipliers multipliers_to_fold(const DecoderSpec& spec, const Architecture& architecture) {
  if (architecture.is("granite")) {
    return {};
  }
  const auto root = [](int64_t size) { return std::sqrt(static_cast<double>(size)); };
  sdk::Multipliers folded = spec.multipliers;
  double their_scores = 1 / root(spec.head_dim);
  if (architecture.is("gemma2") || architecture.is("gemma3")) {
    folded.embeddings /= root(spec.width);
    // It knows the Gemmas of 27B by their depth.
    if (spec.layers == (architecture.is("gemma2") ? 46 : 62)) {
      their_scores = 1 / root(spec.width / spec.heads);
    }
  } else if (architecture.is("deepseek2") && spec.rope_scaling) {
    their_scores *= std::pow(spec.rope_scaling->attention_factor, 2);
  }
  folded.scores = spec.multipliers.scores.value_or(1 / root(spec.head_dim)) / their_scores;
  return folded;
}

}  // namespace

Model::Model(const OptionValues& options)
    : spec(DecoderSpec::for_export(options, known_options, trouble)),
      architecture(&architecture_for(spec)),
      folded(multipliers_to_fold(spec, *architecture)) {
  constexpr int64_t usual_context = 2048;
  check_sizes(spec, *architecture);
  const Value trained = sdk::value_at(options, "data.sequence_length");
  context =
      spec.max_positions.value_or(trained.holds<int64_t>() ? trained.integer() : usual_context);

  const std::optional<int64_t> period = period_of_full_attention(spec);
  if (spec.has_layer(LayerType::linear_attention)) {
    if (period.value_or(0) == 0 || spec.sliding_window) {
      throw Refusal(std::format(
          "{}: its model.layer_types must repeat some of linear_attention and then one of "
          "full_attention. Export it with --to=hf",
          trouble));
    }
    full_every = period;
  } else if (spec.sliding_window && period && has_its_windows(*architecture, spec)) {
    full_every = period;
  } else if (spec.rope_sliding_theta) {
    throw Refusal(std::format(
        "{}: its architecture {} has no place for model.rope_sliding_theta in these layers. Export "
        "it with --to=hf",
        trouble, architecture->name));
  } else if (spec.sliding_window && *spec.sliding_window < context) {
    context = *spec.sliding_window;
    log::warning(std::format(
        "llama.cpp lacks this model's sliding windows, so the file's context is {} tokens, within "
        "which they hide nothing",
        context));
  }
  if (spec.rope_scaling && !spec.rope_scaling->truncate) {
    log::warning(
        "llama.cpp blends YaRN's frequencies as if model.rope_scaling.truncate were true, so its "
        "results differ slightly");
  }
}

}  // namespace trainer::gguf
