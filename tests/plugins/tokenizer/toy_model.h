// A model's folder with a tokenizer small enough to follow by eye.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "messages.h"
#include "text_tokenizer.h"

namespace trainer::testing {

using data::TextTokenizer;
using data::TokenId;
using nlohmann::json;
using TokenizerSettings = std::map<std::string, std::string>;

inline std::unique_ptr<TextTokenizer> tokenizer_with(const TokenizerSettings& settings) {
  Options options("data");
  data::declare_tokenizer_options(options);
  for (const auto& [name, value] : settings) {
    options.set(name, value, "the test");
  }
  return data::make_tokenizer(options);
}

/// The text of an example, with each run of trained tokens in braces.
inline std::string shown(const TextTokenizer& tokenizer, const data::Example& example) {
  REQUIRE(example.trained.size() == example.tokens.size());
  std::string text;
  bool is_open = false;
  for (size_t index = 0; index < example.tokens.size(); ++index) {
    if (example.trained[index] != is_open) {
      is_open = !is_open;
      text += is_open ? '{' : '}';
    }
    text += tokenizer.decode(std::vector<int64_t>{example.tokens[index]});
  }
  return is_open ? text + '}' : text;
}

class ToyModel {
 public:
  enum class Family { byte_level, byte_fallback };
  /// A byte's id is its value. Those of the merges follow, then these.
  static constexpr int64_t start_id = 263;
  static constexpr int64_t end_id = 264;
  static constexpr int64_t turn_id = 265;

  explicit ToyModel(Family family = Family::byte_level);

  /// Writes `description` first.
  std::unique_ptr<TextTokenizer> load(TokenizerSettings settings = {}) const {
    folder.write("tokenizer.json", description.dump(1));
    settings.try_emplace("tokenizer", folder.path().string());
    return tokenizer_with(settings);
  }
  std::string refusal(const TokenizerSettings& settings = {}) const {
    return refusal_of([&] { load(settings); });
  }

  ScratchFolder folder;
  json description;
};

}  // namespace trainer::testing
