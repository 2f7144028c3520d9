#include "rotary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <numbers>

namespace trainer::models {
namespace {

constexpr const char* scaling_type = "rope_scaling.type";
constexpr const char* scaling_factor = "rope_scaling.factor";
constexpr const char* low_turns = "rope_scaling.low_freq_factor";
constexpr const char* high_turns = "rope_scaling.high_freq_factor";
constexpr const char* original_positions = "rope_scaling.original_max_positions";
constexpr std::array scaling_numbers{scaling_factor, low_turns, high_turns, original_positions};

void check_scaling(const Options& options) {
  const bool is_llama3 = options.is(scaling_type, "llama3");
  for (const std::string_view name : scaling_numbers) {
    const bool is_needed = name == scaling_factor ? options.has(scaling_type) : is_llama3;
    if (is_needed && !options.has(name)) {
      options.refuse(scaling_type, std::format("it also needs model.{}", name));
    }
    if (!is_needed && options.has(name)) {
      options.refuse(name, std::format("it has no effect without model.{}{}", scaling_type,
                                       name == scaling_factor ? "" : " = llama3"));
    }
  }
  if (is_llama3 && options.real(high_turns) <= options.real(low_turns)) {
    options.refuse(high_turns, std::format("it must be above model.{}", low_turns));
  }
}

// Llama 3 leaves a pair alone if it turned often within the original length, slows it by the whole
// factor if it turned rarely, and blends the two in between.
double stretched(double frequency, const Options& options) {
  const double slowed = frequency / options.real(scaling_factor);
  if (options.is(scaling_type, "linear")) {
    return slowed;
  }
  const double turns = options.real(original_positions) * frequency / (2 * std::numbers::pi);
  const double low = options.real(low_turns);
  return std::lerp(slowed, frequency,
                   std::clamp((turns - low) / (options.real(high_turns) - low), 0.0, 1.0));
}

}  // namespace

void declare_rotary_options(Options& options) {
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

std::vector<double> resolve_rotary_frequencies(Options& options, int64_t head_dim) {
  const double theta = options.resolve("rope_theta", 10000.0).real();
  if (head_dim % 2 != 0) {
    options.refuse("head_dim", "rotary positions need an even one");
  }
  check_scaling(options);
  std::vector<double> frequencies;
  for (int64_t channel = 0; channel < head_dim; channel += 2) {
    const double plain =
        std::pow(theta, -static_cast<double>(channel) / static_cast<double>(head_dim));
    frequencies.push_back(options.has(scaling_type) ? stretched(plain, options) : plain);
  }
  return frequencies;
}

void refuse_rotary_options(const Options& options) {
  for (const Option* option : options.declared()) {
    if (option->name().starts_with("rope_") && options.has(option->name())) {
      options.refuse(option->name(),
                     "gpt2 learns its positions; remove it or set model.arch = llama");
    }
  }
}

}  // namespace trainer::models
