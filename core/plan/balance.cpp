#include "plan/balance.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

namespace trainer {
namespace {

using Indexes = std::vector<size_t>;

/// Gives each item, from the largest down, to the hand that has the least so far.
std::vector<Indexes> deal(Indexes items, int64_t hands, const std::function<double(size_t)>& size) {
  std::ranges::stable_sort(items, std::greater(), size);
  std::set<std::pair<double, int64_t>> loads;
  for (int64_t hand = 0; hand < hands; ++hand) {
    loads.emplace(0, hand);
  }
  std::vector<Indexes> dealt(hands);
  for (const size_t item : items) {
    const auto [load, hand] = loads.extract(loads.begin()).value();
    dealt[hand].push_back(item);
    loads.emplace(load + size(item), hand);
  }
  std::ranges::for_each(dealt, std::ranges::sort);
  return dealt;
}

}  // namespace

std::vector<MicroBatches> divide_sequences(std::span<const SequenceWork> sequences,
                                           const Division& division) {
  Indexes all(sequences.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<Indexes> shares =
      deal(all, division.workers, [&](size_t index) { return sequences[index].flops; });
  const auto tokens_of = [&](const Indexes& some) {
    return std::transform_reduce(some.begin(), some.end(), int64_t{0}, std::plus(),
                                 [&](size_t index) { return sequences[index].tokens; });
  };
  const auto cut = [&](const Indexes& share, int64_t count) {
    return deal(share, count,
                [&](size_t index) { return static_cast<double>(sequences[index].tokens); });
  };
  const int first_in_step = division.rank / division.in_step * division.in_step;
  const auto in_step = std::span(shares).subspan(first_in_step, division.in_step);
  const auto suffice = [&](int64_t count) {
    return std::ranges::all_of(in_step, [&](const Indexes& share) {
      return tokens_of(share) <= count * division.token_budget &&
             std::ranges::all_of(cut(share, count), [&](const Indexes& micro_batch) {
               return tokens_of(micro_batch) <= division.token_budget;
             });
    });
  };
  int64_t count = division.least_micro_batches;
  while (!suffice(count)) {
    ++count;
  }
  std::vector<MicroBatches> divided(in_step.size());
  std::ranges::transform(in_step, divided.begin(),
                         [&](const Indexes& share) { return cut(share, count); });
  return divided;
}

}  // namespace trainer
