#include "decoder_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <string_view>
#include <utility>

#include "rotary.h"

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
};

constexpr std::array<Preset, 3> presets{{
    {"tiny", "gpt2", 4, 128, 4, 4, 512, 256, {12, 64}, {12, 64}},
    {"small", "llama", 6, 384, 6, 2, 1024, 8192, {8, 256}, {8, 256}},
    {"gpt2", "gpt2", 12, 768, 12, 12, 3072, 50257, {4, 256}, {32, 1024}},
}};

// Far above any real model, and low enough that no count of elements or bytes overflows.
constexpr double largest_count = 1 << 12;
constexpr double largest_extent = 1 << 22;

Option& declare_shape(Options& options, std::string name, OptionType type, std::string help) {
  return options.declare(std::move(name), type, std::move(help)).on_resume(OnResume::fixed);
}

void declare_size(Options& options, std::string name, std::string help, double largest,
                  std::string default_source = "the preset's") {
  declare_shape(options, std::move(name), OptionType::integer, std::move(help))
      .at_least(1)
      .at_most(largest)
      .by_default_from(std::move(default_source));
}

// A gated MLP has three matrices, so two thirds of the usual width gives the usual size.
int64_t usual_mlp_width(Architecture architecture, int64_t width) {
  constexpr int64_t multiple = 64;
  return architecture == Architecture::gpt2
             ? 4 * width
             : ((8 * width / 3) + multiple - 1) / multiple * multiple;
}

}  // namespace

void DecoderConfig::declare_options(Options& options) {
  declare_shape(options, "preset", OptionType::choice, "A set of defaults for the options below")
      .words({"tiny", "small", "gpt2"})
      .by_default("tiny");
  declare_shape(options, "arch", OptionType::choice,
                "gpt2: LayerNorm, learned positions. llama: RMSNorm, rotary positions, gated MLP")
      .words({"gpt2", "llama"})
      .by_default_from("the preset's");
  declare_size(options, "layers", "The number of layers", largest_count);
  declare_size(options, "width", "The width of the residual stream", largest_extent);
  declare_size(options, "heads", "The number of query heads", largest_count);
  declare_size(options, "kv_heads", "The number of key and value heads", largest_count,
               "the preset's, or with other heads as many as those");
  declare_size(options, "head_dim", "The width of a head", largest_count, "width / heads");
  declare_size(options, "mlp_width", "The hidden width of the MLP", largest_extent,
               "the preset's, or in proportion to another width");
  declare_size(options, "vocab_size", "The number of token ids", largest_extent);
  declare_size(options, "max_positions", "The longest row that the model can take", largest_extent,
               "the preset's, or a longer data.sequence_length");
  declare_shape(options, "sliding_window", OptionType::integer,
                "The tokens that a model made with a sliding window sees; longer rows are refused")
      .at_least(1);
  declare_shape(options, "bias", OptionType::boolean,
                "Biases in linear layers and LayerNorms; qkv: only for queries, keys and values")
      .words({"qkv"})
      .by_default_from("true for gpt2, false for llama");
  declare_shape(options, "tie_embeddings", OptionType::boolean,
                "Use the token embeddings as the head's weight")
      .by_default(true);
  declare_shape(options, "activation", OptionType::choice, "The MLP's activation, or its gate's")
      .words({"gelu", "gelu_tanh", "relu", "silu"})
      .by_default_from("gelu_tanh for gpt2, silu for llama");
  options.declare("norm_eps", OptionType::real, "Added to the variance in norms")
      .above(0)
      .by_default(1e-5);
  declare_shape(options, "qk_norm", OptionType::boolean,
                "For llama: RMSNorm on each head of the queries and keys, before their rotation");
  declare_rotary_options(options);
  declare_shape(options, "score_scale", OptionType::real,
                "Multiplies the attention scores; MaxText has 1")
      .above(0)
      .by_default_from("1 / sqrt(head_dim)");
  declare_shape(options, "logit_scale", OptionType::real, "Multiplies the logits")
      .above(0)
      .by_default_from("1");
  declare_shape(options, "init_std", OptionType::real,
                "The deviation of initial weights; over sqrt(2 layers) for output projections. "
                "fan_in is MaxText's")
      .words({"fan_in"})
      .at_least(0)
      .by_default(0.02);
  declare_shape(options, "embedding_init_std", OptionType::real,
                "That deviation, for the embeddings")
      .at_least(0)
      .by_default_from("init_std");
  declare_shape(options, "output_init_std", OptionType::real,
                "That deviation, for o_proj and down_proj")
      .at_least(0)
      .by_default_from("init_std / sqrt(2 layers)");
  declare_shape(options, "mlp_output_init_std", OptionType::real,
                "That deviation, for down_proj alone")
      .at_least(0)
      .by_default_from("output_init_std");
  options
      .declare("dropout", OptionType::real,
               "The share dropped from embeddings, attention weights and residual branches")
      .at_least(0)
      .below(1)
      .by_default(0.0);
  options
      .declare("recompute", OptionType::choice,
               "What the backward pass computes again to save memory: cheap is norms and "
               "activations")
      .words({"none", "cheap", "layer"})
      .by_default("none")
      .on_resume(OnResume::harmless);
  Mup::declare_options(options);
}

DecoderConfig::DecoderConfig(Options& options)
    : tie_embeddings(options.boolean("tie_embeddings")),
      qk_norm(options.value("qk_norm") == Value(true)),
      norm_eps(options.real("norm_eps")),
      init_std(options.is("init_std", "fan_in") ? std::nullopt
                                                : std::optional(options.real("init_std"))),
      dropout(options.real("dropout")) {
  const Preset& preset = *std::ranges::find(presets, options.string("preset"), &Preset::name);
  const auto size = [&](std::string_view name, int64_t fallback) {
    return options.resolve(name, fallback).integer();
  };
  cpu_batch = preset.cpu_batch;
  gpu_batch = preset.gpu_batch;

  const bool llama = options.resolve("arch", preset.architecture).string() == "llama";
  architecture = llama ? Architecture::llama : Architecture::gpt2;
  layers = size("layers", preset.layers);
  width = size("width", preset.width);
  vocab_size = size("vocab_size", preset.vocab_size);
  mlp_width = size("mlp_width",
                   width == preset.width ? preset.mlp_width : usual_mlp_width(architecture, width));

  heads = size("heads", preset.heads);
  kv_heads = size("kv_heads", heads == preset.heads ? preset.kv_heads : heads);
  if (heads % kv_heads != 0) {
    options.refuse("kv_heads", std::format("it must divide model.heads ({})", heads));
  }
  if (!options.has("head_dim") && width % heads != 0) {
    options.refuse("heads",
                   std::format("it must divide model.width ({}), or set model.head_dim", width));
  }
  head_dim = size("head_dim", width / heads);
  mup = Mup::resolve(options, width, mlp_width);
  scales = sdk::Multipliers::from([&](const std::string& name) { return options.value(name); },
                                  width, head_dim);
  if (options.has("score_scale")) {
    if (options.has("mup.attention_logits_alpha") ||
        options.value("mup.scale_qk_dot_by_d") == Value(true)) {
      options.refuse("score_scale", "model.mup scales the scores too; leave out one of the two");
    }
    query_gain = 1 / (options.real("score_scale") * std::sqrt(head_dim));
  }

  if (llama) {
    rotary_frequencies = resolve_rotary_frequencies(options, head_dim);
  } else {
    refuse_rotary_options(options);
    if (qk_norm) {
      options.refuse("qk_norm", "gpt2 has no such norm; remove it or set model.arch = llama");
    }
  }

  embedding_std =
      options.has("embedding_init_std") ? options.real("embedding_init_std") : init_std.value_or(1);
  if (options.has("output_init_std")) {
    output_std = options.real("output_init_std");
  }
  mlp_output_std =
      options.has("mlp_output_init_std") ? options.real("mlp_output_init_std") : output_std;
  const Value& bias = options.resolve("bias", !llama);
  other_biases = bias == Value(true);
  qkv_bias = bias != Value(false);
  activation = options.resolve("activation", llama ? "silu" : "gelu_tanh").string();
  if (!options.is("recompute", "none")) {
    recompute = options.is("recompute", "cheap") ? Recompute::cheap : Recompute::layer;
  }
}

double DecoderConfig::deviation(int64_t inputs, double variance_divisor) const {
  return init_std ? *init_std / std::sqrt(variance_divisor) : 1 / std::sqrt(inputs);
}

void DecoderConfig::check_split(const Options& options, int64_t parts) const {
  for (const auto& [name, size] : {std::pair("heads", heads), std::pair("kv_heads", kv_heads),
                                   std::pair("mlp_width", mlp_width)}) {
    if (size % parts != 0) {
      options.refuse(name, std::format("mesh.tensor ({}) must divide it; change either", parts));
    }
  }
}

int64_t DecoderConfig::resolve_positions(Options& options, int64_t sequence_length) const {
  if (options.has("sliding_window") && options.integer("sliding_window") < sequence_length) {
    options.refuse("sliding_window",
                   std::format("attention does not slide here, so data.sequence_length ({}) cannot "
                               "be longer; lower that",
                               sequence_length));
  }
  if (is_llama() && !options.has("max_positions")) {
    return sequence_length;  // Left unrecorded, so that a resume may lengthen the rows.
  }
  const int64_t positions =
      options.resolve("max_positions", std::max(gpu_batch.tokens, sequence_length)).integer();
  if (positions < sequence_length) {
    options.refuse("max_positions",
                   std::format("data.sequence_length ({}) cannot be longer", sequence_length));
  }
  return positions;
}

}  // namespace trainer::models
