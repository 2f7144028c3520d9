#include <trainer/sdk/model/decoder_options.h>

#include <array>
#include <cmath>
#include <format>
#include <utility>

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
  size("kv_heads",
       "The number of key and value heads, for grouped-query attention; it sets the size of the KV "
       "cache",
       count, "the preset's, or with other heads as many as those");
  size("head_dim", "The width of a head", count, "width / heads");
  size("mlp_width", "The hidden width of the MLP", extent,
       "the preset's, or in proportion to another width");
  size("vocab_size", "The number of token ids", extent);
  size("max_positions", "The longest sequence that the model can take", extent,
       "the preset's, or a longer data.sequence_length");
}

void declare_attention(Options& options) {
  declare_fixed(options, "layer_types", OptionType::choice,
                "The kind of each layer, or a pattern that repeats; linear_attention is a gated "
                "delta layer")
      .words({layer_type_names.begin(), layer_type_names.end()})
      .list();
  declare_fixed(options, "sliding_window", OptionType::integer,
                "Sliding-window attention: the tokens that each token attends to, itself included, "
                "in all layers or in those that layer_types names")
      .at_least(1);
  declare_fixed(options, "qk_norm", OptionType::boolean,
                "For llama: RMSNorm on each head of the queries and keys, or on all_heads together")
      .words({"all_heads"});
  declare_fixed(options, "score_softcap", OptionType::real,
                "Soft-caps the attention scores x as cap * tanh(x / cap)")
      .above(0);
  declare_fixed(options, "attention_sinks", OptionType::boolean,
                "Attention sinks: each head learns an extra logit in its softmax");
  declare_fixed(options, "attention_gate", OptionType::boolean,
                "q_proj also gives a sigmoid gate for the output of each head");
  const auto size = [&](const char* name, const char* help, const char* usual) {
    declare_fixed(options, name, OptionType::integer, help)
        .at_least(1)
        .at_most(DecoderSpec::largest_count)
        .by_default_from(usual);
  };
  size("delta.key_heads", "The query and key heads of a gated delta layer", "heads");
  size("delta.value_heads", "The value heads of a gated delta layer", "delta.key_heads");
  size("delta.key_dim", "The width of a gated delta layer's queries and keys", "head_dim");
  size("delta.value_dim", "The width of a gated delta layer's values", "delta.key_dim");
  size("delta.convolution_width", "The kernel size of a gated delta layer's convolution", "4");
}

void declare_norms(Options& options) {
  options.declare("norm_eps", OptionType::real, "Added to the variance in norms")
      .above(0)
      .by_default(1e-5);
  declare_fixed(options, "norm_placement", OptionType::choice,
                "Whether attention and the MLP have a norm before them, after them, or both")
      .words({"before", "after", "both"})
      .by_default_from("before");
  declare_fixed(options, "norm_plus_one", OptionType::boolean,
                "Norms multiply by 1 + their weight, which starts at 0");
}

// muP is the maximal update parametrisation as Model Zoo defines it. With it, a learning rate that
// was tuned on a narrow model also serves a wide one.
void declare_multipliers(Options& options) {
  const auto factor = [&](const char* name, const char* help, const char* usual = "1") {
    declare_fixed(options, name, OptionType::real, help).above(0).by_default_from(usual);
  };
  factor("score_scale", "Multiplies the attention scores; MaxText has 1", "1 / sqrt(head_dim)");
  factor("logit_scale", "Multiplies the logits");
  factor("embedding_scale", "Multiplies the embeddings");
  factor("residual_scale", "Multiplies the output of attention and of the MLP");
  declare_fixed(options, "logit_softcap", OptionType::real,
                "Soft-caps the logits x as cap * tanh(x / cap)")
      .above(0);
  declare_fixed(options, "mup.base_width", OptionType::integer,
                "Turns muP on: the width of the base model on which hyperparameters were tuned")
      .at_least(1);
  declare_fixed(options, "mup.base_mlp_width", OptionType::integer,
                "The MLP width of muP's base model")
      .at_least(1);
  factor("mup.embeddings_scale", "Multiplies the embeddings");
  factor("mup.output_logits_alpha", "Multiplies the logits");
  factor("mup.attention_logits_alpha", "Multiplies the attention scores");
  declare_fixed(options, "mup.scale_output_logits_by_d", OptionType::boolean,
                "Divide the logits by width / base_width, instead of by its square root")
      .by_default_from("true under muP");
  declare_fixed(options, "mup.scale_qk_dot_by_d", OptionType::boolean,
                "Divide the attention scores by head_dim, instead of by its square root")
      .by_default_from("true under muP");
}

void resolve_layer_types(Options& options, DecoderSpec& spec) {
  using enum LayerType;
  spec.layer_types = {spec.sliding_window ? sliding_attention : full_attention};
  if (options.has("layer_types")) {
    spec.layer_types.clear();
    for (const Value& name : pattern_in(options, "layer_types", spec.layers)) {
      const auto* found = std::ranges::find(layer_type_names, name.string());
      spec.layer_types.push_back(static_cast<LayerType>(found - layer_type_names.begin()));
    }
  }
  if (spec.has_layer(sliding_attention) && !spec.sliding_window) {
    options.refuse("layer_types", "sliding_attention needs model.sliding_window");
  }
  if (!spec.has_layer(sliding_attention) && spec.sliding_window) {
    options.refuse("sliding_window",
                   "it has no effect unless model.layer_types has sliding_attention");
  }
  if (!spec.has_layer(linear_attention)) {
    refuse_options_under(options, "delta.",
                         "it has no effect unless model.layer_types has linear_attention");
    return;
  }
  DeltaSizes& delta = spec.delta;
  delta.key_heads = options.resolve("delta.key_heads", spec.heads).integer();
  delta.value_heads = options.resolve("delta.value_heads", delta.key_heads).integer();
  delta.key_dim = options.resolve("delta.key_dim", spec.head_dim).integer();
  delta.value_dim = options.resolve("delta.value_dim", delta.key_dim).integer();
  delta.convolution_width = options.resolve("delta.convolution_width", 4).integer();
  if (delta.value_heads % delta.key_heads != 0) {
    options.refuse("delta.value_heads",
                   std::format("model.delta.key_heads ({}) must divide it", delta.key_heads));
  }
}

void resolve_norms(const Options& options, DecoderSpec& spec) {
  if (options.is("qk_norm", "all_heads")) {
    spec.qk_norm = QkNorm::all_heads;
  } else if (options.value("qk_norm") == Value(true)) {
    spec.qk_norm = QkNorm::each_head;
  }
  if (spec.qk_norm != QkNorm::none && spec.arch.norm != Architecture::Norm::rms) {
    options.refuse(
        "qk_norm",
        std::format("{} has no such norm; remove it or set model.arch = llama", spec.arch.name));
  }
  if (options.is("norm_placement", "after")) {
    spec.norm_placement = NormPlacement::after;
  } else if (options.is("norm_placement", "both")) {
    spec.norm_placement = NormPlacement::both;
  }
}

Multipliers resolve_multipliers(Options& options, const DecoderSpec& spec) {
  const auto factor = [&](const char* name) { return options.has(name) ? options.real(name) : 1; };
  Multipliers multipliers{.embeddings = factor("embedding_scale") * factor("mup.embeddings_scale"),
                          .logits = factor("logit_scale"),
                          .residuals = factor("residual_scale")};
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

Option& declare_fixed(Options& options, std::string name, OptionType type, std::string help) {
  return options.declare(std::move(name), type, std::move(help)).on_resume(OnResume::fixed);
}

Value::List pattern_in(const Options& options, std::string_view name, int64_t layers) {
  const Value::List& items = options.value(name).list();
  if (items.empty() || std::ssize(items) > layers) {
    options.refuse(name, std::format("it needs one entry for each of the {} layers, or a shorter "
                                     "pattern to repeat",
                                     layers));
  }
  Value::List all;
  for (int64_t layer = 0; layer < layers; ++layer) {
    all.push_back(items[layer % items.size()]);
  }
  return shortest_pattern(all);
}

void refuse_options_under(const Options& options, std::string_view prefix,
                          std::string_view reason) {
  for (const Option* option : options.declared()) {
    if (option->name().starts_with(prefix) && options.has(option->name())) {
      options.refuse(option->name(), reason);
    }
  }
}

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
  declare_fixed(
      options, "fused_weights", OptionType::boolean,
      "In exports, fuse the projections that share an input into one matrix, as Phi-3 does");
  declare_norms(options);
  declare_attention(options);
  declare_latent_attention(options);
  declare_rotary(options);
  declare_multipliers(options);
  declare_experts(options);
}

DecoderSpec DecoderSpec::resolve(Options& options) {
  const auto limit = [&](const char* name) {
    return options.has(name) ? std::optional(options.integer(name)) : std::nullopt;
  };
  const auto cap = [&](const char* name) { return options.has(name) ? options.real(name) : 0; };
  const auto is_on = [&](const char* name) { return options.value(name) == Value(true); };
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
                   .sliding_window = limit("sliding_window"),
                   .activation = options.resolve("activation", preset.default_activation).string(),
                   .norm_eps = options.real("norm_eps"),
                   .score_softcap = cap("score_softcap"),
                   .logit_softcap = cap("logit_softcap"),
                   .attention_sinks = is_on("attention_sinks"),
                   .attention_gate = is_on("attention_gate"),
                   .norm_plus_one = is_on("norm_plus_one"),
                   .fused_weights = is_on("fused_weights")};
  if (spec.heads % spec.kv_heads != 0) {
    options.refuse("kv_heads", std::format("it must divide model.heads ({})", spec.heads));
  }
  if (!options.has("head_dim") && spec.width % spec.heads != 0) {
    options.refuse(
        "heads", std::format("it must divide model.width ({}), or set model.head_dim", spec.width));
  }
  spec.head_dim = options.resolve("head_dim", spec.width / spec.heads).integer();
  spec.multipliers = resolve_multipliers(options, spec);
  resolve_layer_types(options, spec);
  resolve_norms(options, spec);
  spec.latent = resolve_latent_attention(options, spec);
  resolve_rotary(options, spec);
  spec.mixture = resolve_experts(options, spec);
  return spec;
}

}  // namespace trainer::sdk
