// The order in which a mixture's members take turns, as evenly as their weights allow. The pattern
// repeats, so that any sequence is found at once. Stored runs depend on it.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer::data {

class Turns {
 public:
  struct Turn {
    size_t member = 0;
    /// How many turns that member has had before.
    int64_t number = 0;
  };

  /// Consecutive turns of one member.
  struct Span {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// The weights add up to 1.
  explicit Turns(const std::vector<double>& weights);

  Turn at(int64_t row) const;
  /// For each member, the turns that it has among `count` sequences from `row` on.
  std::vector<Span> spans_in(int64_t row, int64_t count) const;
  /// Whether its weight is too small for a single turn.
  bool is_idle(size_t member) const { return counts_[member] == 0; }

 private:
  struct Dealt {
    int32_t member;
    int32_t number;
  };

  /// The number of each member's turns in the pattern.
  std::vector<int32_t> counts_;
  std::vector<Dealt> pattern_;
};

}  // namespace trainer::data
