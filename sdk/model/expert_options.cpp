#include <algorithm>
#include <format>

#include <trainer/sdk/model/decoder_options.h>

namespace trainer::sdk {
namespace {

/// Twice those of the largest published model. A file may have three tensors for each.
constexpr int64_t most_experts_in_all = 1 << 16;

void resolve_shared_experts(Options& options, Mixture& mixture) {
  if (!options.has("shared_experts") || options.integer("shared_experts") == 0) {
    refuse_options_under(options, "shared_expert_",
                         "it has no effect without model.shared_experts");
    return;
  }
  mixture.shared_width = options.integer("shared_experts") *
                         options.resolve("shared_expert_width", mixture.width).integer();
  if (mixture.shared_width > DecoderSpec::largest_extent) {
    options.refuse("shared_experts", std::format("together they may be at most {} wide",
                                                 DecoderSpec::largest_extent));
  }
  mixture.has_shared_gate = options.value("shared_expert_gate") == Value(true);
}

void resolve_router(Options& options, Mixture& mixture) {
  mixture.has_sigmoid_scores = options.is("router.scores", "sigmoid");
  mixture.has_choice_bias = options.value("router.choice_bias") == Value(true);
  // A single gate that is always 1 would give the router no gradient.
  mixture.normalizes = options.resolve("router.normalize", mixture.active > 1).boolean();
  mixture.gate_scale = options.has("router.scale") ? options.real("router.scale") : 1;
  if (!options.has("router.groups")) {
    refuse_options_under(options, "router.active_groups",
                         "it has no effect without model.router.groups");
    return;
  }
  const int64_t groups = options.integer("router.groups");
  const int64_t active = options.resolve("router.active_groups", (groups + 1) / 2).integer();
  if (mixture.experts % groups != 0 || mixture.experts < 2 * groups) {
    options.refuse(
        "router.groups",
        std::format("it must divide the {} experts into groups of two or more", mixture.experts));
  }
  if (active > groups || active * (mixture.experts / groups) < mixture.active) {
    options.refuse(
        "router.active_groups",
        std::format("it must be at most the {} groups, and enough to hold {} active experts",
                    groups, mixture.active));
  }
  if (active < groups) {
    mixture.groups = groups;
    mixture.active_groups = active;
  }
}

}  // namespace

void declare_experts(Options& options) {
  const auto size = [&](const char* name, const char* help, double most,
                        const char* usual) -> Option& {
    return declare_fixed(options, name, OptionType::integer, help)
        .at_least(1)
        .at_most(most)
        .by_default_from(usual);
  };
  constexpr double count = DecoderSpec::largest_count;
  constexpr double extent = DecoderSpec::largest_extent;
  size("experts", "Turns the MLP into a mixture of experts (MoE) with this many experts", count,
       "the preset's, if any");
  size("active_experts", "The number of experts that each token is routed to (top-k)", count,
       "the preset's, or 2");
  size("expert_width", "The hidden width of an expert", extent, "mlp_width / active_experts");
  declare_fixed(options, "expert_layers", OptionType::boolean,
                "Whether each layer has experts or a plain MLP, or a pattern that repeats")
      .list();
  declare_fixed(options, "expert_swiglu_limit", OptionType::real,
                "Use gpt-oss's SwiGLU in the routed experts, with its inputs clamped to this limit")
      .above(0);
  size("shared_experts", "The number of shared experts, which process every token", count, "0")
      .at_least(0);
  size("shared_expert_width", "The hidden width of a shared expert", extent, "expert_width");
  declare_fixed(options, "shared_expert_gate", OptionType::boolean,
                "A learned sigmoid gate multiplies the output of the shared experts");
  declare_fixed(options, "router.scores", OptionType::choice,
                "The function that turns the router's logits into scores")
      .words({"softmax", "sigmoid"})
      .by_default_from("softmax");
  declare_fixed(
      options, "router.choice_bias", OptionType::boolean,
      "Add a bias per expert that affects which experts are selected, but not their gates");
  size("router.groups",
       "Divides the experts into this many groups, which are ranked by their two best scores",
       count, "1");
  size("router.active_groups", "The number of groups from which a token's experts are selected",
       count, "half of them");
  declare_fixed(options, "router.scale", OptionType::real, "Multiplies the gates")
      .above(0)
      .by_default_from("1");
  declare_fixed(options, "router.normalize", OptionType::boolean,
                "Divide the scores of a token's experts by their sum")
      .by_default_from("true if several experts are active");
}

Mixture resolve_experts(Options& options, const DecoderSpec& spec) {
  if (!options.has("experts")) {
    for (const char* prefix : {"active_experts", "expert_", "shared_expert", "router."}) {
      refuse_options_under(options, prefix, "it has no effect without model.experts");
    }
    return {};
  }
  Mixture mixture{.experts = options.integer("experts"), .layers = {true}};
  if (mixture.experts * spec.layers > most_experts_in_all) {
    options.refuse("experts", std::format("all {} layers together may have at most {}", spec.layers,
                                          most_experts_in_all));
  }
  mixture.active =
      options.resolve("active_experts", std::min<int64_t>(2, mixture.experts)).integer();
  if (mixture.active > mixture.experts) {
    options.refuse("active_experts",
                   std::format("it cannot be more than model.experts ({})", mixture.experts));
  }
  mixture.width =
      options.resolve("expert_width", std::max<int64_t>(1, spec.mlp_width / mixture.active))
          .integer();
  resolve_router(options, mixture);
  if (options.has("expert_swiglu_limit")) {
    if (!spec.arch.gated_mlp || spec.activation != "silu") {
      options.refuse("expert_swiglu_limit",
                     "it needs model.arch = llama, with the activation silu");
    }
    mixture.swiglu_limit = options.real("expert_swiglu_limit");
  }
  if (options.has("expert_layers")) {
    mixture.layers.clear();
    for (const Value& has_experts : pattern_in(options, "expert_layers", spec.layers)) {
      mixture.layers.push_back(has_experts.boolean());
    }
    if (mixture.layers == std::vector{false}) {
      options.refuse("expert_layers", "no layer would have experts; remove model.experts instead");
    }
  }
  resolve_shared_experts(options, mixture);
  return mixture;
}

}  // namespace trainer::sdk
