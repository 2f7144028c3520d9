// A regular expression of tokenizer.json. Those are written for Oniguruma, and PCRE2 runs them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "json_file.h"
#include "unicode.h"

namespace trainer::data::tokenizing {

using PieceSink = std::function<void(std::string_view piece)>;

class Pattern {
 public:
  static constexpr std::string_view gpt2 =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  static constexpr std::string_view qwen2 =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
      R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  /// That of the pre-tokenizer `Whitespace`, whose \w is Rust's.
  static constexpr std::string_view words =
      R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]+)"
      R"(|[^\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}\s]+)";

  /// Throws a Refusal for one that is malformed, or that the two libraries read differently.
  explicit Pattern(std::string_view source);
  static Pattern of_literal(std::string_view text);
  /// From an object with a `String` or a `Regex`.
  static Pattern described_by(const nlohmann::json& description);

  /// Gives the matches and the gaps between them. Each run of stray bytes is a piece too.
  void split(std::string_view text, const PieceSink& take) const;

  enum class Part { gap, match, strays };
  /// As `split`, but says what each part is, and gives empty matches too.
  void scan(std::string_view text, const std::function<void(std::string_view, Part)>& take) const;

  /// The one text that it matches; empty if there may be others.
  std::string_view literal() const { return literal_; }
  bool is_start_of_text() const;
  /// False only if the character is in no match, and has no bearing on any.
  bool may_hold(char32_t code) const;
  /// Whether any character that it may hold is a match by itself.
  bool is_class() const { return is_class_; }

  /// Whether the pattern matches this character by itself.
  bool matches(char32_t code) const;

  /// Whether a piece is sure to end between these neighbours, neither side affecting the other.
  bool separates(char32_t left, char32_t right) const;

 private:
  struct Compiled;

  template <class Take>
  void scan_any(std::string_view text, const Take& take) const;
  template <class Take>
  void scan_valid(std::string_view text, const Take& take) const;

  std::shared_ptr<const Compiled> compiled_;
  std::string literal_;
  /// If each match is a run of one class of characters, that class.
  std::shared_ptr<const Pattern> class_;
  bool is_class_ = false;
  bool is_familiar_;
};

}  // namespace trainer::data::tokenizing
