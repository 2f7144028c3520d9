#include "rows/turns.h"

#include <functional>
#include <queue>
#include <utility>

namespace trainer::data {

// A member's turn n is due when the mixture has given (n + 1/2) / weight sequences.
Turns::Turns(const std::vector<double>& weights) : counts_(weights.size()) {
  // Every number up to 16 divides it, so simple ratios are exact.
  const size_t period = weights.size() == 1 ? 1 : 720'720;
  using Due = std::pair<double, int32_t>;
  std::priority_queue<Due, std::vector<Due>, std::greater<>> next;
  const auto queue = [&](int32_t member) {
    next.emplace((counts_[member] + 0.5) / weights[member], member);
  };
  for (int32_t member = 0; member < std::ssize(weights); ++member) {
    queue(member);
  }
  pattern_.reserve(period);
  while (pattern_.size() < period) {
    const int32_t member = next.top().second;
    next.pop();
    pattern_.push_back({member, counts_[member]++});
    queue(member);
  }
}

Turns::Turn Turns::at(int64_t row) const {
  const auto [member, number] = pattern_[row % std::ssize(pattern_)];
  return {static_cast<size_t>(member), (row / std::ssize(pattern_) * counts_[member]) + number};
}

std::vector<int64_t> Turns::counts_before(int64_t row) const {
  std::vector<int64_t> counts(counts_.begin(), counts_.end());
  for (int64_t& count : counts) {
    count *= row / std::ssize(pattern_);
  }
  for (int64_t place = 0; place < row % std::ssize(pattern_); ++place) {
    ++counts[pattern_[place].member];
  }
  return counts;
}

}  // namespace trainer::data
