// What the decoder's options multiply in a forward pass. It needs no LibTorch, so a layout can fold
// them into the weights.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include <trainer/api/value.h>

namespace trainer::sdk {

struct Multipliers {
  /// Of the sum of the token and the position embeddings.
  double embeddings = 1;
  double logits = 1;
  /// Takes the place of 1 / sqrt(head_dim).
  std::optional<double> scores;

  /// `option` gives those of `[model]`, and is empty where one is unset.
  static Multipliers from(const std::function<Value(const std::string&)>& option, int64_t width,
                          int64_t head_dim) {
    const auto factor = [&](const char* name) {
      return option(name).empty() ? 1 : option(name).real();
    };
    const bool is_mup = !option("mup.base_width").empty();
    const auto is_linear = [&](const char* name) {
      return option(name).empty() ? is_mup : option(name).boolean();
    };
    Multipliers multipliers{.embeddings = factor("mup.embeddings_scale"),
                            .logits = factor("logit_scale")};
    if (is_mup) {
      const double ratio = static_cast<double>(width) / factor("mup.base_width");
      multipliers.logits *= factor("mup.output_logits_alpha") /
                            (is_linear("mup.scale_output_logits_by_d") ? ratio : std::sqrt(ratio));
    }
    const bool by_dim = is_linear("mup.scale_qk_dot_by_d");
    if (!option("score_scale").empty()) {
      multipliers.scores = factor("score_scale");
    } else if (by_dim || !option("mup.attention_logits_alpha").empty()) {
      const auto dim = static_cast<double>(head_dim);
      multipliers.scores = factor("mup.attention_logits_alpha") / (by_dim ? dim : std::sqrt(dim));
    }
    return multipliers;
  }
};

}  // namespace trainer::sdk
