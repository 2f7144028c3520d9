// The `Precompiled` normalizer: SentencePiece's rules, as a double-array trie of their keys and a
// pool of what replaces them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "unicode.h"

namespace trainer::data::tokenizing {

class CharacterMap {
 public:
  /// Throws an Error for bytes that are no such map.
  explicit CharacterMap(std::string_view bytes);

  /// Stops early once the result has more than `limit` bytes.
  std::string apply(std::string_view text, size_t limit) const;
  /// As that of Normalizer.
  std::optional<Neighbours> across_cut(Neighbours neighbours) const;

 private:
  struct Match {
    /// Whether any key begins with the text, or the text with a key.
    bool touches = false;
    /// For the shortest key that the text begins with.
    std::optional<std::string_view> replacement;
  };
  Match match(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string pool_;
  /// For each ASCII character, whether it stays as it is.
  std::array<bool, 0x80> keeps_{};
};

}  // namespace trainer::data::tokenizing
