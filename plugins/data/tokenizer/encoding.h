// The interface that turns text into ids and back. It knows nothing of documents or chats.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text_tokenizer.h"

namespace trainer::data::tokenizing {

using Place = TextTokenizer::Place;

/// In bytes.
constexpr size_t longest_added_token = 1024;

class Encoding {
 public:
  Encoding() = default;
  Encoding(const Encoding&) = delete;
  Encoding& operator=(const Encoding&) = delete;
  virtual ~Encoding() = default;

  /// As those of TextTokenizer.
  virtual void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const = 0;
  virtual size_t last_cut(std::string_view text) const = 0;

  /// One more than the largest id.
  virtual size_t size() const = 0;
  /// Empty if no token has this id.
  virtual std::string text_of(TokenId id) const = 0;
  /// The token with this text.
  virtual std::optional<TokenId> find(std::string_view text) const = 0;
  /// Whether it is a special token, which was not learned from text.
  virtual bool is_marker(TokenId id) const = 0;
};

/// `text` without `ending` and the white space after it, if that is how it ends.
std::string_view without_final(std::string_view text, std::string_view ending);

/// Finds which of a text's tokens stand before given offsets, in time linear in the text.
class TokenCounter {
 public:
  TokenCounter(const Encoding& encoding, std::string_view text, std::span<const TokenId> tokens)
      : encoding_(encoding), text_(text), tokens_(tokens) {}

  struct Count {
    /// Those that the text before the offset has by itself too.
    size_t before = 0;
    /// Also the next one, if it spans the offset.
    size_t through = 0;
  };
  /// Offsets never fall from one call to the next. With `unsaid`, the text before the offset is
  /// taken to go on with that.
  Count at(size_t offset, std::string_view unsaid = {});

 private:
  const Encoding& encoding_;
  std::string_view text_;
  std::span<const TokenId> tokens_;
  size_t cut_ = 0;
  size_t tokens_before_cut_ = 0;
};

}  // namespace trainer::data::tokenizing
