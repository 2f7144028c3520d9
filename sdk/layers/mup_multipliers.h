// What muP multiplies in a forward pass. It needs no LibTorch, so an exporter can fold them in.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include <trainer/api/value.h>

namespace trainer::sdk {

struct MupMultipliers {
  /// Of the sum of the token and the position embeddings.
  double embeddings = 1;
  double logits = 1;
  /// Takes the place of 1 / sqrt(head_dim).
  std::optional<double> scores;

  /// `option` gives those of `[model.mup]` by their last names, and is empty where one is unset.
  static MupMultipliers from(const std::function<Value(const std::string&)>& option, int64_t width,
                             int64_t head_dim) {
    const auto factor = [&](const char* name) {
      return option(name).empty() ? 1 : option(name).real();
    };
    const bool is_on = !option("base_width").empty();
    const auto is_linear = [&](const char* name) {
      return option(name).empty() ? is_on : option(name).boolean();
    };
    MupMultipliers multipliers{.embeddings = factor("embeddings_scale")};
    if (is_on) {
      const double ratio = static_cast<double>(width) / factor("base_width");
      multipliers.logits = factor("output_logits_alpha") /
                           (is_linear("scale_output_logits_by_d") ? ratio : std::sqrt(ratio));
    }
    const bool by_dim = is_linear("scale_qk_dot_by_d");
    if (by_dim || !option("attention_logits_alpha").empty()) {
      const auto dim = static_cast<double>(head_dim);
      multipliers.scores = factor("attention_logits_alpha") / (by_dim ? dim : std::sqrt(dim));
    }
    return multipliers;
  }
};

}  // namespace trainer::sdk
