// The options of rotary positions.
#include <array>
#include <cmath>
#include <format>
#include <numbers>

#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/model/decoder_options.h>

namespace trainer::sdk {
namespace {

constexpr const char* scaling_type = "rope_scaling.type";

struct ScalingOption {
  const char* name;
  OptionType type;
  /// The types of scaling that need it, and those that may have it, divided by spaces.
  std::string_view needed_by;
  std::string_view optional_for;
  const char* help;
};

constexpr std::array<ScalingOption, 11> scaling_options{{
    {"factor", OptionType::real, "llama3 linear yarn longrope", "",
     "The factor by which the context is extended"},
    {"low_freq_factor", OptionType::real, "llama3", "",
     "For llama3: frequencies with fewer rotations than this in the original context are fully "
     "scaled"},
    {"high_freq_factor", OptionType::real, "llama3", "",
     "For llama3: frequencies with more rotations than this are not scaled"},
    {"original_max_positions", OptionType::integer, "llama3 yarn longrope", "",
     "The context length before scaling"},
    {"attention_factor", OptionType::real, "", "yarn longrope",
     "For yarn and longrope: multiplies the rotated channels; by default it follows from factor"},
    {"beta_fast", OptionType::real, "", "yarn",
     "For yarn: frequencies with more rotations than this (32 by default) are not scaled"},
    {"beta_slow", OptionType::real, "", "yarn",
     "For yarn: frequencies with fewer rotations than this (1 by default) are fully scaled"},
    {"truncate", OptionType::boolean, "", "yarn",
     "For yarn: unless false, the interpolation range is rounded to whole channels"},
    {"query_beta", OptionType::real, "", "yarn",
     "For yarn: multiplies queries by 1 + query_beta * log(1 + floor(position / "
     "original_max_positions))"},
    {"short_factor", OptionType::real, "longrope", "",
     "For longrope: the divisor of each frequency, for documents within the original context "
     "length"},
    {"long_factor", OptionType::real, "longrope", "",
     "For longrope: the divisor of each frequency, for longer documents"},
}};

std::string scaling_key(std::string_view name) {
  return std::format("rope_scaling.{}", name);
}

void check_scaling_options(const Options& options) {
  const auto is_among = [&](std::string_view types) {
    return std::ranges::any_of(
        split(types, ' '), [&](const std::string& type) { return options.is(scaling_type, type); });
  };
  for (const ScalingOption& option : scaling_options) {
    const std::string key = scaling_key(option.name);
    if (is_among(option.needed_by) && !options.has(key)) {
      options.refuse(scaling_type, std::format("it also needs model.{}", key));
    }
    if (options.has(key) && !is_among(option.needed_by) && !is_among(option.optional_for)) {
      const auto types = option.needed_by.empty() ? option.optional_for : option.needed_by;
      options.refuse(key, std::format("it has no effect without model.{} = {}", scaling_type,
                                      join(split(types, ' '), " or ")));
    }
  }
}

RopeScaling scaling_in(const Options& options, int64_t rope_dim) {
  RopeScaling scaling{.type = options.string(scaling_type)};
  const auto take = [&](const char* name, double& field) {
    field = options.has(scaling_key(name)) ? options.real(scaling_key(name)) : field;
  };
  take("factor", scaling.factor);
  take("low_freq_factor", scaling.low_freq_factor);
  take("high_freq_factor", scaling.high_freq_factor);
  take("beta_fast", scaling.beta_fast);
  take("beta_slow", scaling.beta_slow);
  take("query_beta", scaling.query_beta);
  scaling.truncate = options.value(scaling_key("truncate")) != Value(false);
  if (const std::string key = scaling_key("original_max_positions"); options.has(key)) {
    scaling.original_max_positions = options.integer(key);
  }
  scaling.attention_factor = scaling.usual_attention_factor();
  take("attention_factor", scaling.attention_factor);
  if (scaling.type == "llama3" && scaling.high_freq_factor <= scaling.low_freq_factor) {
    options.refuse(scaling_key("high_freq_factor"),
                   "it must be above model.rope_scaling.low_freq_factor");
  }
  if (scaling.type == "longrope") {
    const auto factors = [&](const char* name) {
      std::vector<double> all = options.reals(scaling_key(name));
      if (std::ssize(all) != rope_dim / 2) {
        options.refuse(scaling_key(name),
                       std::format("it needs {} numbers, one for each pair of rotated channels",
                                   rope_dim / 2));
      }
      return all;
    };
    scaling.short_factor = factors("short_factor");
    scaling.long_factor = factors("long_factor");
  }
  return scaling;
}

}  // namespace

double RopeScaling::usual_attention_factor() const {
  if (factor <= 1 || (type != "yarn" && type != "longrope")) {
    return 1;
  }
  const double original = std::max(2.0, static_cast<double>(original_max_positions));
  return type == "yarn" ? 1 + (0.1 * std::log(factor))
                        : std::sqrt(1 + (std::log(factor) / std::log(original)));
}

double RopeScaling::slowed_by_llama3(double frequency) const {
  const double turns =
      static_cast<double>(original_max_positions) * frequency / (2 * std::numbers::pi);
  return std::lerp(
      frequency / factor, frequency,
      std::clamp((turns - low_freq_factor) / (high_freq_factor - low_freq_factor), 0.0, 1.0));
}

void declare_rotary(Options& options) {
  options.declare("rope_theta", OptionType::real, "The base of the rotary (RoPE) frequencies")
      .above(0)
      .by_default_from("10000 for llama");
  options
      .declare("rope_sliding_theta", OptionType::real,
               "A separate RoPE base for sliding-window layers, which then have no RoPE scaling")
      .above(0);
  declare_fixed(options, "rope_dim", OptionType::integer,
                "How many of each head's leading channels RoPE rotates")
      .at_least(2)
      .by_default_from("head_dim");
  declare_fixed(options, "rope_layers", OptionType::boolean,
                "Whether each layer has rotary positions or none, or a pattern that repeats")
      .list();
  options
      .declare(scaling_type, OptionType::choice,
               "RoPE scaling for a longer context: linear scales all frequencies, the others "
               "mostly the low ones")
      .words({"llama3", "linear", "yarn", "longrope"});
  for (const ScalingOption& each : scaling_options) {
    Option& option = options.declare(scaling_key(each.name), each.type, each.help);
    if (each.type != OptionType::boolean) {
      each.type == OptionType::integer ? option.at_least(1) : option.above(0);
    }
    if (each.needed_by == "longrope") {
      option.list();
    }
  }
}

void resolve_rotary(Options& options, DecoderSpec& spec) {
  if (!spec.arch.rotary) {
    refuse_options_under(options, "rope_",
                         std::format("{} learns its positions; remove it or set model.arch = llama",
                                     spec.arch.name));
    return;
  }
  spec.rope_theta = options.resolve("rope_theta", 10000.0).real();
  const char* dim = options.has("rope_dim") ? "rope_dim" : "head_dim";
  spec.rope_dim = options.integer(dim);
  if (spec.rope_dim % 2 != 0) {
    options.refuse(dim, "rotary positions need an even one");
  }
  if (spec.rope_dim > spec.head_dim) {
    options.refuse(dim, std::format("it cannot exceed model.head_dim ({})", spec.head_dim));
  }
  if (options.has("rope_layers")) {
    spec.rope_layers.clear();
    for (const Value& rotates : pattern_in(options, "rope_layers", spec.layers)) {
      spec.rope_layers.push_back(rotates.boolean());
    }
  }
  if (options.has("rope_sliding_theta")) {
    if (!spec.sliding_window) {
      options.refuse("rope_sliding_theta", "it has no effect without model.sliding_window");
    }
    spec.rope_sliding_theta = options.real("rope_sliding_theta");
  }
  check_scaling_options(options);
  if (options.has(scaling_type)) {
    spec.rope_scaling = scaling_in(options, spec.rope_dim);
  }
  if (const std::string key = scaling_key("query_beta");
      options.has(key) && spec.qk_norm != QkNorm::none) {
    options.refuse(key, "model.qk_norm would undo it; leave out one of the two");
  }
}

}  // namespace trainer::sdk
