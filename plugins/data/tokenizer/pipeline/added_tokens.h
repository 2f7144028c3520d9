// Finds a tokenizer's added tokens in text: the leftmost, and there the longest.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "pipeline/normalizer.h"
#include "text_tokenizer.h"

namespace trainer::data::tokenizing {

struct AddedToken {
  std::string content;
  TokenId id = 0;
  /// Is not found within a word.
  bool single_word = false;
  /// Takes the white space on that side with it.
  bool strips_left = false;
  bool strips_right = false;
  /// Is looked for after normalization.
  bool normalized = false;
  /// Only `transformers` tells such a token from others, when it decodes.
  bool special = false;
};

class AddedTokenFinder {
 public:
  using TextSink = std::function<void(std::string_view text, Lead lead)>;

  void add(AddedToken token);

  /// Appends the tokens that it finds, and in between gives the other text to `take`.
  void split(std::string_view text, Lead lead, std::vector<TokenId>& tokens,
             const TextSink& take) const;

  /// Whether one could span a cut between these characters, or begin or end at it.
  bool may_touch(Neighbours neighbours) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  std::array<bool, 256> first_bytes_{};
  /// A trie whose root is node 0: from a node times 256 plus a byte, to the next node.
  std::unordered_map<size_t, size_t> edges_;
  /// For each node, the one of `tokens_` that ends there.
  std::vector<std::optional<size_t>> endings_{std::nullopt};
  /// Those within the tokens. A stray stands for whatever is outside them.
  std::set<std::pair<char32_t, char32_t>> neighbours_;
};

}  // namespace trainer::data::tokenizing
