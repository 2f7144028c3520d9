// A regular expression of tokenizer.json. Those are written for Oniguruma, and PCRE2 runs them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace trainer::data::tokenizing {

using PieceSink = std::function<void(std::string_view piece)>;

class Pattern {
 public:
  static constexpr std::string_view gpt2 =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  static constexpr std::string_view qwen2 =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
      R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

  /// Throws a Refusal for one that is malformed, or that the two libraries read differently.
  explicit Pattern(std::string_view source);

  /// Gives the matches and the gaps between them. Each run of stray bytes is a piece too.
  void split(std::string_view text, const PieceSink& take) const;

  /// Whether the pattern matches this character by itself.
  bool matches(char32_t code) const;

  /// Whether a piece is sure to end between these neighbours, neither side affecting the other.
  bool separates(char32_t left, char32_t right) const;

 private:
  struct Compiled;

  void split_valid(std::string_view text, const PieceSink& take) const;

  std::shared_ptr<const Compiled> compiled_;
  bool is_familiar_;
};

}  // namespace trainer::data::tokenizing
