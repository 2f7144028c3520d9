// Takes a tokenizer's place where files are read, and counts the words that one would be given.
#pragma once

#include <list>
#include <mutex>

#include "pipeline/added_tokens.h"
#include "pipeline/pattern.h"
#include "vocabulary/merge_learning.h"

namespace trainer::data {

/// It gives no tokens. Special tokens in a text are not counted.
class WordCounter final : public TextTokenizer {
 public:
  WordCounter(std::string_view pattern, std::span<const std::string> special_tokens);

  /// Call it once no thread counts any more.
  WordCounts take_counts();

  void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const override;
  size_t last_cut(std::string_view text) const override;
  std::vector<TokenId> document(std::string_view text, bool opens, bool closes) const override;
  Example completion(std::string_view prompt, std::string_view completion) const override;
  Example conversation(Conversation chat, KeyNames& unused) const override;
  bool has_chat_format() const override { return true; }
  std::string_view without_closing(std::string_view text) const override { return text; }

  // There is no vocabulary yet.
  int64_t vocab_size() const override { return 0; }
  std::vector<int64_t> encode(std::string_view /*text*/) const override { return {}; }
  std::string decode(std::span<const int64_t> /*tokens*/) const override { return {}; }
  std::vector<int64_t> encode_chat(std::span<const Message> /*chat*/) const override { return {}; }
  std::vector<TokenId> chat_prompt(Conversation chat, KeyNames& unused) const override;
  std::vector<int64_t> end_tokens() const override { return {}; }
  std::span<const TokenId> opening() const override { return {}; }
  std::optional<TokenId> closing() const override { return {}; }
  std::vector<std::filesystem::path> files() const override { return {}; }
  Texts amended_files() const override { return {}; }
  Texts files_to_export() const override { return {}; }
  std::string text_digest() const override { return {}; }
  std::string chat_digest() const override { return {}; }

 private:
  tokenizing::Pattern pattern_;
  tokenizing::AddedTokenFinder special_tokens_;
  /// A thread takes one of these while it counts.
  mutable std::list<WordCounts> idle_counts_;
  mutable std::mutex mutex_;
};

}  // namespace trainer::data
