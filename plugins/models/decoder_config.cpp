#include "decoder_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <string_view>
#include <utility>

namespace trainer::models {
namespace {

struct Preset {
  std::string_view name;
  std::string_view architecture;
  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t kv_heads;
  int64_t mlp_width;
  int64_t vocab_size;
  DefaultBatch cpu_batch;
  DefaultBatch gpu_batch;
  int64_t experts = 0;
  int64_t active_experts = 0;
};

constexpr std::array<Preset, 4> presets{{
    {"tiny", "gpt2", 4, 128, 4, 4, 512, 256, {12, 64}, {12, 64}},
    {"small", "llama", 6, 384, 6, 2, 1024, 8192, {8, 256}, {8, 256}},
    {"gpt2", "gpt2", 12, 768, 12, 12, 3072, 50257, {4, 256}, {32, 1024}},
    {"moe", "llama", 6, 384, 6, 2, 1024, 8192, {16, 256}, {16, 256}, 32, 4},
}};

// A gated MLP has three matrices, so two thirds of the usual width gives the usual size.
int64_t usual_mlp_width(const sdk::Architecture& arch, int64_t width) {
  constexpr int64_t multiple = 64;
  return arch.gated_mlp ? ((8 * width / 3) + multiple - 1) / multiple * multiple : 4 * width;
}

std::optional<double> number_in(const Options& options, const char* name) {
  return options.value(name).holds<double>() ? std::optional(options.real(name)) : std::nullopt;
}

const Preset& preset_in(const Options& options) {
  return *std::ranges::find(presets, options.string("preset"), &Preset::name);
}

sdk::DecoderSpec resolve_with_preset(Options& options) {
  const Preset& preset = preset_in(options);
  const auto& arch =
      sdk::Architecture::named(options.resolve("arch", preset.architecture).string());
  const int64_t width = options.resolve("width", preset.width).integer();
  const int64_t heads = options.resolve("heads", preset.heads).integer();
  options.resolve("layers", preset.layers);
  options.resolve("vocab_size", preset.vocab_size);
  options.resolve("mlp_width",
                  width == preset.width ? preset.mlp_width : usual_mlp_width(arch, width));
  options.resolve("kv_heads", heads == preset.heads && !options.has("latent.kv_rank")
                                  ? preset.kv_heads
                                  : heads);
  if (preset.experts > 0) {
    const int64_t experts = options.resolve("experts", preset.experts).integer();
    options.resolve("active_experts", std::min(experts, preset.active_experts));
  }
  return sdk::DecoderSpec::resolve(options);
}

void declare_balancing(Options& options) {
  const auto declare = [&](const char* name, OptionType type, const char* help) -> Option& {
    return options.declare(name, type, help)
        .not_for(OptionUse::generating)
        .not_for(OptionUse::converting);
  };
  declare("router.aux_loss_weight", OptionType::real, "The weight of the MoE load-balancing loss")
      .at_least(0)
      .by_default_from("0.01; 0 for a Hugging Face model")
      .not_for(OptionUse::evaluating);
  declare("router.z_loss_weight", OptionType::real,
          "The weight of the router z-loss, which keeps the router's logits small")
      .at_least(0)
      .by_default_from("0")
      .not_for(OptionUse::evaluating);
  declare("router.bias_rate", OptionType::real,
          "How far each update moves router.choice_bias towards an even load")
      .at_least(0)
      .by_default_from("0.001; 0 for a Hugging Face model")
      .on_resume(OnResume::fixed)
      .not_for(OptionUse::evaluating);
  declare("router.balance", OptionType::choice,
          "Whether each layer has its own load-balancing loss, or all layers share one")
      .words({"each_layer", "all_layers"})
      .by_default_from("each_layer; all_layers for a Hugging Face model");
}

Balancing resolve_balancing(Options& options, bool has_choice_bias) {
  if (!has_choice_bias && options.has("router.bias_rate")) {
    options.refuse("router.bias_rate", "it has no effect without model.router.choice_bias");
  }
  return {.aux_loss_weight = options.resolve("router.aux_loss_weight", 0.01).real(),
          .z_loss_weight = options.resolve("router.z_loss_weight", 0.0).real(),
          .pools_layers = options.resolve("router.balance", "each_layer").string() == "all_layers",
          .bias_rate = has_choice_bias ? options.resolve("router.bias_rate", 0.001).real() : 0};
}

}  // namespace

void DecoderConfig::declare_options(Options& options) {
  using enum OptionUse;
  const auto declare_std = [&](const char* name, const char* help) -> Option& {
    return options.declare(name, OptionType::real, help)
        .on_resume(OnResume::fixed)
        .at_least(0)
        .not_for(loading_weights)
        .not_for(converting);
  };
  options.declare("preset", OptionType::choice, "A set of defaults for the options below")
      .on_resume(OnResume::fixed)
      .words({"tiny", "small", "gpt2", "moe"})
      .by_default("tiny")
      .not_for(converting);
  DecoderSpec::declare_options(options);
  declare_balancing(options);
  for (const char* name :
       {"arch", "layers", "width", "heads", "kv_heads", "mlp_width", "vocab_size"}) {
    options.declaration(name).in_summary();
  }
  declare_std("init_std",
              "The standard deviation of initial weights, divided by sqrt(2 * layers) for output "
              "projections; fan_in initializes as MaxText does")
      .words({"fan_in"})
      .by_default(0.02);
  declare_std("embedding_init_std", "The standard deviation of the initial embeddings")
      .by_default_from("init_std");
  declare_std("output_init_std", "The standard deviation of the initial o_proj and down_proj")
      .by_default_from("init_std / sqrt(2 layers)");
  declare_std("mlp_output_init_std", "The standard deviation of the initial down_proj alone")
      .by_default_from("output_init_std");
  options
      .declare("mtp_loss_weight", OptionType::real,
               "Multi-token prediction: adds a layer that predicts the token after the next, with "
               "this loss weight")
      .at_least(0)
      .on_resume(OnResume::fixed)
      .not_for(evaluating)
      .not_for(generating)
      .not_for(converting);
  options
      .declare("dropout", OptionType::real,
               "The dropout probability for embeddings, attention weights and residual branches")
      .at_least(0)
      .below(1)
      .by_default(0.0)
      .not_for(evaluating)
      .not_for(generating);
  options
      .declare("recompute", OptionType::choice,
               "Activation checkpointing, to save memory: cheap recomputes norms and activations, "
               "layer whole layers, and auto as many layers as needed to fit")
      .words({"auto", "none", "cheap", "layer"})
      .by_default("auto")
      .on_resume(OnResume::harmless)
      .not_for(evaluating)
      .not_for(generating)
      .not_for(converting)
      .solves(RunProblem::activation_memory, "set model.recompute=layer");
}

DecoderConfig::DecoderConfig(Options& options)
    : DecoderSpec(resolve_with_preset(options)),
      init_std(number_in(options, "init_std")),
      embedding_std(number_in(options, "embedding_init_std").value_or(init_std.value_or(1))),
      output_std(number_in(options, "output_init_std")),
      mlp_output_std(options.has("mlp_output_init_std") ? options.real("mlp_output_init_std")
                                                        : output_std),
      dropout(options.real("dropout")),
      cpu_batch(preset_in(options).cpu_batch),
      gpu_batch(preset_in(options).gpu_batch) {
  if (mixture.experts > 0) {
    balancing = resolve_balancing(options, mixture.has_choice_bias);
  }
  if (options.has("mtp_loss_weight") && options.real("mtp_loss_weight") > 0) {
    if (!arch.rotary) {
      options.refuse("mtp_loss_weight", "multi-token prediction needs model.arch = llama");
    }
    mtp_loss_weight = options.real("mtp_loss_weight");
  }
  if (options.has("mup.base_width")) {
    width_ratio = static_cast<double>(width) / options.real("mup.base_width");
    mlp_ratio = static_cast<double>(mlp_width) / options.real("mup.base_mlp_width");
  }
  // With latent attention the scale makes up for YaRN, and is meant to have its effect.
  if (options.has("score_scale") && latent.key_value_rank == 0) {
    query_gain = 1 / (options.real("score_scale") * std::sqrt(head_dim));
  }
  if (options.is("recompute", "auto")) {
    recompute = Recompute::as_needed;
  } else if (!options.is("recompute", "none")) {
    recompute = options.is("recompute", "cheap") ? Recompute::cheap : Recompute::layer;
  }
}

double DecoderConfig::initial_std(int64_t inputs, double variance_divisor) const {
  return init_std ? *init_std / std::sqrt(variance_divisor) : 1 / std::sqrt(inputs);
}

void DecoderConfig::check_split(const Options& options, int64_t parts) const {
  for (const auto& [name, size] :
       {std::pair("heads", heads), std::pair("kv_heads", kv_heads),
        std::pair("mlp_width", mlp_width), std::pair("delta.key_heads", delta.key_heads),
        std::pair("expert_width", mixture.width),
        std::pair("shared_expert_width", mixture.shared_width)}) {
    if (size % parts != 0) {
      options.refuse(name, std::format("mesh.tensor ({}) must divide it; change either", parts));
    }
  }
}

void DecoderConfig::resolve_positions(Options& options, int64_t sequence_length) {
  if (arch.rotary && !max_positions) {
    return;  // Left unrecorded, so that a resume may lengthen the sequences.
  }
  max_positions =
      options.resolve("max_positions", std::max(gpu_batch.tokens, sequence_length)).integer();
  if (*max_positions < sequence_length) {
    options.refuse("max_positions",
                   std::format("data.sequence_length ({}) cannot be longer", sequence_length));
  }
}

}  // namespace trainer::models
