// The options that describe the decoder, and how they become a DecoderSpec.
#include <array>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::sdk {
namespace {

constexpr std::array<Architecture, 2> architectures{{
    {.name = "gpt2", .default_bias = true, .default_activation = "gelu_tanh"},
    {.name = "llama",
     .norm = Architecture::Norm::rms,
     .rotary = true,
     .gated_mlp = true,
     .default_activation = "silu"},
}};

constexpr const char* scaling_type = "rope_scaling.type";
constexpr const char* scaling_factor = "rope_scaling.factor";
constexpr const char* low_turns = "rope_scaling.low_freq_factor";
constexpr const char* high_turns = "rope_scaling.high_freq_factor";
constexpr const char* original_positions = "rope_scaling.original_max_positions";

Option& declare_fixed(Options& options, std::string name, OptionType type, std::string help) {
  return options.declare(std::move(name), type, std::move(help)).on_resume(OnResume::fixed);
}

void declare_sizes(Options& options) {
  const auto size = [&](const char* name, const char* help, double largest,
                        const char* default_source = "the preset's") {
    declare_fixed(options, name, OptionType::integer, help)
        .at_least(1)
        .at_most(largest)
        .by_default_from(default_source);
  };
  constexpr double count = DecoderSpec::largest_count;
  constexpr double extent = DecoderSpec::largest_extent;
  size("layers", "The number of layers", count);
  size("width", "The width of the residual stream", extent);
  size("heads", "The number of query heads", count);
  size("kv_heads", "The number of key and value heads", count,
       "the preset's, or with other heads as many as those");
  size("head_dim", "The width of a head", count, "width / heads");
  size("mlp_width", "The hidden width of the MLP", extent,
       "the preset's, or in proportion to another width");
  size("vocab_size", "The number of token ids", extent);
  size("max_positions", "The longest sequence that the model can take", extent,
       "the preset's, or a longer data.sequence_length");
}

void declare_rotary(Options& options) {
  options.declare("rope_theta", OptionType::real, "The base of the rotary frequencies")
      .above(0)
      .by_default_from("10000 for llama");
  options
      .declare(scaling_type, OptionType::choice,
               "Slows the rotation: linear all frequencies, llama3 only the low ones")
      .words({"llama3", "linear"});
  options.declare(scaling_factor, OptionType::real, "What divides those frequencies").above(0);
  options
      .declare(low_turns, OptionType::real,
               "For llama3: a frequency with fewer turns in the original length is divided fully")
      .above(0);
  options.declare(high_turns, OptionType::real, "For llama3: one with more turns is left alone")
      .above(0);
  options.declare(original_positions, OptionType::integer, "For llama3: that original length")
      .at_least(1);
}

// muP is the maximal update parametrisation as Model Zoo defines it. With it, a learning rate that
// was tuned on a narrow model also serves a wide one.
void declare_multipliers(Options& options) {
  const auto factor = [&](const char* name, const char* help, const char* usual = "1") {
    declare_fixed(options, name, OptionType::real, help).above(0).by_default_from(usual);
  };
  factor("score_scale", "Multiplies the attention scores; MaxText has 1", "1 / sqrt(head_dim)");
  factor("logit_scale", "Multiplies the logits");
  declare_fixed(options, "mup.base_width", OptionType::integer,
                "Turns muP on: the width that was tuned")
      .at_least(1);
  declare_fixed(options, "mup.base_mlp_width", OptionType::integer, "The MLP width that was tuned")
      .at_least(1);
  factor("mup.embeddings_scale", "Multiplies the embeddings");
  factor("mup.output_logits_alpha", "Multiplies the logits");
  factor("mup.attention_logits_alpha", "Multiplies the attention scores");
  declare_fixed(options, "mup.scale_output_logits_by_d", OptionType::boolean,
                "Divide the logits by width / base_width, and not by its root")
      .by_default_from("true under muP");
  declare_fixed(options, "mup.scale_qk_dot_by_d", OptionType::boolean,
                "Divide the attention scores by head_dim, and not by its root")
      .by_default_from("true under muP");
}

std::optional<RopeScaling> rope_scaling_in(const Options& options) {
  const bool is_llama3 = options.is(scaling_type, "llama3");
  for (const std::string_view name : {scaling_factor, low_turns, high_turns, original_positions}) {
    const bool is_needed = name == scaling_factor ? options.has(scaling_type) : is_llama3;
    if (is_needed && !options.has(name)) {
      options.refuse(scaling_type, std::format("it also needs model.{}", name));
    }
    if (!is_needed && options.has(name)) {
      options.refuse(name, std::format("it has no effect without model.{}{}", scaling_type,
                                       name == scaling_factor ? "" : " = llama3"));
    }
  }
  if (!options.has(scaling_type)) {
    return std::nullopt;
  }
  RopeScaling scaling{options.string(scaling_type), options.real(scaling_factor)};
  if (is_llama3) {
    scaling.low_freq_factor = options.real(low_turns);
    scaling.high_freq_factor = options.real(high_turns);
    scaling.original_max_positions = options.integer(original_positions);
    if (scaling.high_freq_factor <= scaling.low_freq_factor) {
      options.refuse(high_turns, std::format("it must be above model.{}", low_turns));
    }
  }
  return scaling;
}

void resolve_positions(Options& options, DecoderSpec& spec) {
  if (spec.arch.rotary) {
    spec.rope_theta = options.resolve("rope_theta", 10000.0).real();
    if (spec.head_dim % 2 != 0) {
      options.refuse("head_dim", "rotary positions need an even one");
    }
    spec.rope_scaling = rope_scaling_in(options);
    return;
  }
  for (const Option* option : options.declared()) {
    if (option->name().starts_with("rope_") && options.has(option->name())) {
      options.refuse(option->name(),
                     std::format("{} learns its positions; remove it or set model.arch = llama",
                                 spec.arch.name));
    }
  }
}

Multipliers resolve_multipliers(Options& options, const DecoderSpec& spec) {
  const auto factor = [&](const char* name) { return options.has(name) ? options.real(name) : 1; };
  Multipliers multipliers{factor("mup.embeddings_scale"), factor("logit_scale")};
  const bool is_mup = options.has("mup.base_width");
  if (is_mup != options.has("mup.base_mlp_width")) {
    options.refuse(is_mup ? "mup.base_width" : "mup.base_mlp_width",
                   "muP needs both model.mup.base_width and model.mup.base_mlp_width");
  }
  if (is_mup) {
    const double ratio = static_cast<double>(spec.width) / options.real("mup.base_width");
    const bool by_ratio = options.resolve("mup.scale_output_logits_by_d", true).boolean();
    multipliers.logits *= factor("mup.output_logits_alpha") / (by_ratio ? ratio : std::sqrt(ratio));
    options.resolve("mup.scale_qk_dot_by_d", true);
  }
  for (const char* name : {"mup.output_logits_alpha", "mup.scale_output_logits_by_d"}) {
    if (!is_mup && options.has(name)) {
      options.refuse(name, "it has no effect without model.mup.base_width");
    }
  }
  const bool by_dim = options.value("mup.scale_qk_dot_by_d") == Value(true);
  if (by_dim || options.has("mup.attention_logits_alpha")) {
    if (options.has("score_scale")) {
      options.refuse("score_scale", "model.mup scales the scores too; leave out one of the two");
    }
    const auto dim = static_cast<double>(spec.head_dim);
    multipliers.scores = factor("mup.attention_logits_alpha") / (by_dim ? dim : std::sqrt(dim));
  } else if (options.has("score_scale")) {
    multipliers.scores = options.real("score_scale");
  }
  return multipliers;
}

}  // namespace

const Architecture& Architecture::named(std::string_view name) {
  const auto* found = std::ranges::find(architectures, name, &Architecture::name);
  if (found == architectures.end()) {
    throw Refusal(std::format("the decoder has no architecture '{}'", name));
  }
  return *found;
}

void DecoderSpec::declare_options(Options& options) {
  std::vector<std::string> names(architectures.size());
  std::ranges::transform(architectures, names.begin(), &Architecture::name);
  declare_fixed(options, "arch", OptionType::choice,
                "gpt2: LayerNorm, learned positions. llama: RMSNorm, rotary positions, gated MLP")
      .words(std::move(names))
      .by_default_from("the preset's");
  declare_sizes(options);
  declare_fixed(options, "sliding_window", OptionType::integer,
                "The tokens that a model made with a sliding window sees; longer sequences are "
                "refused")
      .at_least(1);
  declare_fixed(options, "bias", OptionType::boolean,
                "Biases in linear layers and LayerNorms; qkv: only for queries, keys and values")
      .words({"qkv"})
      .by_default_from("true for gpt2, false for llama");
  declare_fixed(options, "tie_embeddings", OptionType::boolean,
                "Use the token embeddings as the head's weight")
      .by_default(true);
  declare_fixed(options, "activation", OptionType::choice, "The MLP's activation, or its gate's")
      .words({"gelu", "gelu_tanh", "relu", "silu"})
      .by_default_from("gelu_tanh for gpt2, silu for llama");
  options.declare("norm_eps", OptionType::real, "Added to the variance in norms")
      .above(0)
      .by_default(1e-5);
  declare_fixed(options, "qk_norm", OptionType::boolean,
                "For llama: RMSNorm on each head of the queries and keys, before their rotation");
  declare_rotary(options);
  declare_multipliers(options);
}

DecoderSpec DecoderSpec::resolve(Options& options) {
  const auto limit = [&](const char* name) {
    return options.has(name) ? std::optional(options.integer(name)) : std::nullopt;
  };
  const Architecture& preset = Architecture::named(options.string("arch"));
  const Value& bias = options.resolve("bias", preset.default_bias);
  DecoderSpec spec{.arch = preset,
                   .layers = options.integer("layers"),
                   .width = options.integer("width"),
                   .heads = options.integer("heads"),
                   .kv_heads = options.integer("kv_heads"),
                   .mlp_width = options.integer("mlp_width"),
                   .vocab_size = options.integer("vocab_size"),
                   .max_positions = limit("max_positions"),
                   .qkv_bias = bias != Value(false),
                   .other_biases = bias == Value(true),
                   .tie_embeddings = options.boolean("tie_embeddings"),
                   .qk_norm = options.value("qk_norm") == Value(true),
                   .sliding_window = limit("sliding_window"),
                   .activation = options.resolve("activation", preset.default_activation).string(),
                   .norm_eps = options.real("norm_eps")};
  if (spec.heads % spec.kv_heads != 0) {
    options.refuse("kv_heads", std::format("it must divide model.heads ({})", spec.heads));
  }
  if (!options.has("head_dim") && spec.width % spec.heads != 0) {
    options.refuse(
        "heads", std::format("it must divide model.width ({}), or set model.head_dim", spec.width));
  }
  spec.head_dim = options.resolve("head_dim", spec.width / spec.heads).integer();
  spec.multipliers = resolve_multipliers(options, spec);
  resolve_positions(options, spec);
  if (spec.qk_norm && preset.norm != Architecture::Norm::rms) {
    options.refuse(
        "qk_norm",
        std::format("{} has no such norm; remove it or set model.arch = llama", preset.name));
  }
  return spec;
}

}  // namespace trainer::sdk
