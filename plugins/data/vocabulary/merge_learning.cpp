// Each pair knows the words that hold it, so a merge visits only those. A pair's count can rise
// only when one of its tokens is made, so the queue's entries are corrected as they come up.
#include "vocabulary/merge_learning.h"

#include <algorithm>
#include <queue>
#include <span>

#include <trainer/sdk/io/interruption.h>

namespace trainer::data {
namespace {

class MergeLearner {
 public:
  explicit MergeLearner(WordCounts counts) {
    constexpr int byte_values = 256;
    for (int byte = 0; byte < byte_values; ++byte) {
      token_for(std::string(1, static_cast<char>(byte)));
    }
    for (; !counts.empty(); counts.erase(counts.begin())) {
      const auto& [text, count] = *counts.begin();
      words_.push_back({count, symbols_.size(), text.size()});
      for (const unsigned char byte : text) {
        if (symbols_.size() > words_.back().first) {
          add(pair_of(symbols_.back(), byte), words_.size() - 1);
        }
        symbols_.push_back(byte);
      }
    }
  }

  LearnedMerges learn(size_t tokens) && {
    while (learned_.tokens.size() < tokens) {
      for (const Pair pair : std::exchange(risen_, {})) {
        Occurrences& occurrences = pairs_[pair];
        occurrences.has_risen = false;
        queue_.emplace(occurrences.count, ~pair);
      }
      if (queue_.empty() || queue_.top().first < 2) {
        break;
      }
      const auto [queued, inverted] = queue_.top();
      queue_.pop();
      if (const int64_t count = pairs_[~inverted].count; count == queued) {
        merge(~inverted);
        sdk::throw_if_interrupted();
      } else if (count > 0) {
        queue_.emplace(count, inverted);
      }
    }
    return std::move(learned_);
  }

 private:
  using Pair = uint64_t;
  struct Word {
    int64_t count;
    /// Within `symbols_`.
    size_t first;
    size_t size;
  };
  struct Occurrences {
    int64_t count = 0;
    /// Some may hold it no more.
    std::vector<uint32_t> words;
    bool has_risen = false;
    /// It may occur again, once another merge has made one of its tokens.
    bool was_merged = false;
  };

  static Pair pair_of(uint32_t left, uint32_t right) { return (Pair{left} << 32U) | right; }

  uint32_t token_for(const std::string& bytes) {
    const auto [entry, is_new] = ids_.try_emplace(bytes, learned_.tokens.size());
    if (is_new) {
      learned_.tokens.push_back(bytes);
    }
    return entry->second;
  }

  void add(Pair pair, uint32_t word) {
    Occurrences& occurrences = pairs_[pair];
    occurrences.count += words_[word].count;
    if (occurrences.words.empty() || occurrences.words.back() != word) {
      occurrences.words.push_back(word);
    }
    if (!std::exchange(occurrences.has_risen, true)) {
      risen_.push_back(pair);
    }
  }

  void merge(Pair pair) {
    const auto left = static_cast<uint32_t>(pair >> 32U);
    const auto right = static_cast<uint32_t>(pair);
    if (!std::exchange(pairs_[pair].was_merged, true)) {
      learned_.merges.emplace_back(left, right);
    }
    const uint32_t joined = token_for(learned_.tokens[left] + learned_.tokens[right]);
    for (const uint32_t number : std::exchange(pairs_[pair].words, {})) {
      Word& word = words_[number];
      const std::span symbols(symbols_.data() + word.first, word.size);
      word.size = 0;
      for (size_t place = 0; place < symbols.size(); ++place) {
        uint32_t symbol = symbols[place];
        if (symbol == left && place + 1 < symbols.size() && symbols[place + 1] == right) {
          symbol = joined;
          if (word.size > 0) {
            pairs_[pair_of(symbols[word.size - 1], left)].count -= word.count;
            add(pair_of(symbols[word.size - 1], joined), number);
          }
          if (++place + 1 < symbols.size()) {
            pairs_[pair_of(right, symbols[place + 1])].count -= word.count;
            add(pair_of(joined, symbols[place + 1]), number);
          }
        }
        symbols[word.size++] = symbol;
      }
    }
    pairs_[pair].count = 0;
  }

  std::vector<uint32_t> symbols_;
  std::vector<Word> words_;
  std::unordered_map<Pair, Occurrences> pairs_;
  std::vector<Pair> risen_;
  /// Counts, and inverted pairs.
  std::priority_queue<std::pair<int64_t, Pair>> queue_;
  std::unordered_map<std::string, uint32_t> ids_;
  LearnedMerges learned_;
};

}  // namespace

LearnedMerges learn_merges(WordCounts words, size_t tokens) {
  return MergeLearner(std::move(words)).learn(tokens);
}

}  // namespace trainer::data
