// Which tokenizer `transformers` loads beside a model.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace trainer::sdk {

/// Whether it takes tokenizer.json as it is for this `model_type`, whatever class the tokenizer's
/// settings name. The published models of these families name one that splits text otherwise.
inline bool ignores_tokenizer_class(std::string_view model_type) {
  constexpr std::array<std::string_view, 10> types{
      "deepseek_v3", "granite",  "granitemoehybrid", "ministral", "ministral3",
      "mistral",     "mistral3", "mixtral",          "olmo3",     "phi3"};
  return std::ranges::count(types, model_type) > 0;
}

}  // namespace trainer::sdk
