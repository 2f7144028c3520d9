#include "plan/token_budget.h"

#include <algorithm>
#include <span>
#include <vector>

#include "plan/batch_sizes.h"

namespace trainer {
namespace {

int64_t tokens_of_sequences(const Dataset& training, int64_t first, int64_t count, int64_t length) {
  if (const std::optional<int64_t> told = training.count_tokens(first, count)) {
    return *told;
  }
  std::vector<int64_t> numbers(4 * length);
  std::vector<float> weights(length);
  const auto table = [&](int64_t index) {
    return std::span(numbers).subspan(index * length, length);
  };
  const Row row{table(0), table(1), weights, table(2), table(3)};
  int64_t tokens = 0;
  for (int64_t number = first; number < first + count; ++number) {
    training.read(number, row);
    tokens += length - std::ranges::count(row.segments, 0);
  }
  return tokens;
}

}  // namespace

std::optional<int64_t> find_budget_step(Configuration& configuration, const Dataset& training,
                                        const Progress& progress, int64_t latest) {
  const BatchSizes sizes(configuration.core("data"));
  const int64_t length = configuration.core("data").integer("sequence_length");
  const bool has_counted = progress.tokens > 0 || progress.step == progress.first_step;
  int64_t left =
      configuration.core("run").integer("tokens") -
      (has_counted ? progress.tokens : tokens_of_sequences(training, 0, progress.next_row, length));
  int64_t step = progress.step;
  // Each round takes the sequences that would be needed if all were full, so none goes too far.
  for (int64_t taken = 0; left > 0;) {
    const int64_t more = 1 + ((left - 1) / length);
    step = sizes.last_step_within(sizes.through(progress.step) + taken + more - 1) + 1;
    if (step > latest) {
      return std::nullopt;
    }
    // The floor ends the search in data that is all padding.
    left -= std::max<int64_t>(
        1, tokens_of_sequences(training, progress.next_row + taken, more, length));
    taken += more;
  }
  return step;
}

}  // namespace trainer
