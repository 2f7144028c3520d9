// BPE's merge rules, which join neighbouring tokens in order of rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pipeline/vocabulary.h"

namespace trainer::data::tokenizing {

class Merges {
 public:
  /// `merged` has the left and the right token of each in turn.
  Merges(const StringList& merged, const Vocabulary& vocabulary);

  /// Among the tokens from `first` on, joins the neighbours of lowest rank, the leftmost on a tie,
  /// until none can be joined. Takes n log n steps.
  void apply(std::vector<TokenId>& tokens, size_t first) const;

  bool involve(TokenId id) const { return involved_[id]; }

 private:
  static constexpr uint64_t no_pair = UINT64_MAX;
  struct Rule {
    uint64_t pair = no_pair;
    uint32_t rank = 0;
    TokenId result = 0;
  };

  size_t slot_of(uint64_t pair) const;
  const Rule* find(TokenId left, TokenId right) const;

  std::vector<Rule> rules_;
  std::vector<bool> involved_;
};

}  // namespace trainer::data::tokenizing
