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
  size("experts", "Turns the MLP into a mixture of so many experts", count, "the preset's, if any");
  size("active_experts", "The experts that each token goes to", count, "the preset's, or 2");
  size("expert_width", "The hidden width of an expert", extent, "mlp_width / active_experts");
  declare_fixed(options, "expert_layers", OptionType::boolean,
                "Whether each layer has experts or a plain MLP, or a pattern that repeats")
      .list();
  size("shared_experts", "Further experts that every token goes to", count, "0").at_least(0);
  size("shared_expert_width", "The hidden width of each of those", extent, "expert_width");
  declare_fixed(options, "shared_expert_gate", OptionType::boolean,
                "A learned sigmoid gate multiplies the output of the shared experts");
  declare_fixed(options, "router.normalize", OptionType::boolean,
                "Divide the probabilities of a token's experts by their sum")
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
  // A single gate that is always 1 would give the router no gradient.
  mixture.normalizes = options.resolve("router.normalize", mixture.active > 1).boolean();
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
