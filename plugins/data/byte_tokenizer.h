#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/error.h>

namespace trainer::data {

/// Each byte of UTF-8 is a token.
class ByteTokenizer final : public Tokenizer {
 public:
  static constexpr int64_t size = 256;

  static int64_t id_of(char byte) { return static_cast<unsigned char>(byte); }

  int64_t vocab_size() const override { return size; }

  std::vector<int64_t> encode(std::string_view text) const override {
    std::vector<int64_t> tokens(text.size());
    std::ranges::transform(text, tokens.begin(), id_of);
    return tokens;
  }

  /// A model with a larger vocabulary may give ids that are no bytes; they show as U+FFFD.
  std::string decode(std::span<const int64_t> tokens) const override {
    std::string text;
    for (const int64_t token : tokens) {
      if (token >= 0 && token < size) {
        text += static_cast<char>(token);
      } else {
        text += "\uFFFD";
      }
    }
    return text;
  }

  std::vector<int64_t> encode_chat(std::span<const Message> /*messages*/) const override {
    throw Refusal("byte tokens have no chat format");
  }
  std::vector<int64_t> end_tokens() const override { return {}; }
  std::vector<std::filesystem::path> files() const override { return {}; }
};

}  // namespace trainer::data
