// The `model` of tokenizer.json, which turns one piece of text into tokens.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bpe/merges.h"
#include "bpe/vocabulary.h"

namespace trainer::data::tokenizing {

class BpeModel {
 public:
  BpeModel(const nlohmann::json& description, BpeTables tables, bool byte_level);

  void append(std::string_view piece, std::vector<TokenId>& tokens) const;

  /// Whether the tokens on each side of these neighbours are sure not to depend on the other side.
  bool separates(char32_t left, char32_t right) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  bool is_byte_level() const { return byte_level_; }
  /// What a token such as <0x0A> stands for, if the model falls back on bytes.
  std::optional<char> fallback_byte_of(TokenId id) const;

 private:
  std::optional<TokenId> token_of(char32_t code) const;
  void append_cached(std::string_view word, std::vector<TokenId>& tokens) const;
  void append_word(std::string_view word, std::vector<TokenId>& tokens) const;
  void append_characters(std::string_view spelling, std::vector<TokenId>& tokens) const;
  bool append_fallback(std::string_view character, std::vector<TokenId>& tokens) const;

  Vocabulary vocabulary_;
  Merges merges_;
  bool byte_level_;
  bool ignore_merges_;
  bool fuse_unknown_;
  std::optional<TokenId> unknown_;
  /// Covers the alphabet of bytes.
  std::array<std::optional<TokenId>, 0x180> first_characters_;
  std::array<std::optional<TokenId>, 256> fallback_bytes_;
  /// Whether every byte has such a token, and no merge takes one.
  bool fallback_is_inert_ = true;
  /// A bit for the hash of each two characters that some merge joins. Empty if it is of no use.
  std::vector<bool> joinable_;
  /// Tells this model's words from those of others in a thread's cache.
  uint32_t serial_;
  mutable std::atomic_flag has_dropped_;
};

}  // namespace trainer::data::tokenizing
