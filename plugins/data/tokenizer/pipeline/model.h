// The `model` of tokenizer.json, which turns one piece of text into tokens. This is what its kinds
// share: the vocabulary, the tokens of single bytes, and a cache of words.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "pipeline/vocabulary.h"

namespace trainer::data::tokenizing {

class Model {
 public:
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  virtual void append(std::string_view piece, std::vector<TokenId>& tokens) const = 0;
  /// For what follows a cut within a piece.
  virtual void append_rest(std::string_view rest, std::vector<TokenId>& tokens) const {
    append(rest, tokens);
  }

  /// Whether the tokens on each side of these neighbours are sure not to depend on the other side.
  virtual bool separates(char32_t left, char32_t right) const = 0;

  /// Its size as `tokenizers` counts it, which is the id of the first added token.
  virtual size_t count() const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }
  bool is_byte_level() const { return byte_level_; }
  /// What a token such as <0x0A> stands for, if the model falls back on bytes.
  std::optional<char> fallback_byte_of(TokenId id) const;

 protected:
  /// Takes the vocabulary out of `tables`.
  Model(const nlohmann::json& description, ModelTables& tables, bool byte_level);

  /// Calls `append_word` unless this thread remembers the word.
  void append_cached(std::string_view word, std::vector<TokenId>& tokens) const;
  /// `word` is in the vocabulary's spelling.
  virtual void append_word(std::string_view word, std::vector<TokenId>& tokens) const = 0;

  std::optional<TokenId> token_of(char32_t code) const;
  std::optional<TokenId> fallback_token_of(char byte) const {
    return fallback_bytes_[static_cast<unsigned char>(byte)];
  }
  /// Appends a token for each byte, if each has one.
  bool append_fallback(std::string_view text, std::vector<TokenId>& tokens) const;

 private:
  Vocabulary vocabulary_;
  bool byte_level_;
  /// Covers the alphabet of bytes.
  std::array<std::optional<TokenId>, 0x180> first_characters_;
  std::array<std::optional<TokenId>, 256> fallback_bytes_;
  /// Tells this model's words from those of others in a thread's cache.
  uint32_t serial_;
};

/// The neighbouring characters that some token holds. It may claim a few more.
class JoinedPairs {
 public:
  void add(char32_t left, char32_t right) { bits_[hash_of(left, right)] = true; }
  bool has(char32_t left, char32_t right) const { return bits_[hash_of(left, right)]; }

 private:
  static constexpr int hash_bits = 20;
  static size_t hash_of(char32_t left, char32_t right) {
    return (((uint64_t{left} << 21) | right) * 0x9E3779B97F4A7C15) >> (64 - hash_bits);
  }

  std::vector<bool> bits_ = std::vector<bool>(size_t{1} << hash_bits);
};

}  // namespace trainer::data::tokenizing
