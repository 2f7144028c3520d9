#include "rows/turns.h"

#include <algorithm>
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

std::vector<Turns::Span> Turns::spans_in(int64_t row, int64_t count) const {
  const int64_t period = std::ssize(pattern_);
  std::vector<Span> spans(counts_.size());
  for (int64_t place = 0; place < std::min(count, period); ++place) {
    const Turn turn = at(row + place);
    Span& span = spans[turn.member];
    span.first = span.count == 0 ? turn.number : span.first;
    span.count += 1 + ((count - place - 1) / period);
  }
  return spans;
}

}  // namespace trainer::data
