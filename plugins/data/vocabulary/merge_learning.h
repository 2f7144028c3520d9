// Learns byte-pair encoding's merges from words and their counts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace trainer::data {

struct WordHash : std::hash<std::string_view> {
  using is_transparent = void;
};
using WordCounts = std::unordered_map<std::string, int64_t, WordHash, std::equal_to<>>;

struct LearnedMerges {
  /// The bytes of each. The first 256 are the single bytes.
  std::vector<std::string> tokens;
  /// Two merges may give the same token.
  std::vector<std::pair<uint32_t, uint32_t>> merges;
};

/// Joins the most frequent pair until there are so many tokens, or no pair occurs twice. Among
/// equals it takes the oldest tokens, so the order of the words makes no difference.
LearnedMerges learn_merges(WordCounts words, size_t tokens);

}  // namespace trainer::data
