#include "plan/balance.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "configured.h"

namespace trainer::testing {
namespace {

TEST_CASE("Sequences are divided evenly, each once, and within the token budget") {
  std::mt19937 dice(0);
  const auto between = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(dice);
  };
  for (int trial = 0; trial < 300; ++trial) {
    INFO(trial);
    const int in_step = between(1, 3);
    Division division{.workers = in_step * between(1, 3),
                      .in_step = in_step,
                      .token_budget = between(100, 400),
                      .least_micro_batches = between(1, 3)};
    std::vector<SequenceWork> sequences(between(0, 40));
    double dearest = 0;
    for (SequenceWork& sequence : sequences) {
      const int tokens = between(0, 100);
      sequence = {tokens, tokens * (100.0 + tokens)};
      dearest = std::max(dearest, sequence.flops);
    }

    std::vector<int> times_taken(sequences.size());
    std::vector<double> flops(division.workers);
    size_t count_of_neighbour = 0;
    for (; division.rank < division.workers; ++division.rank) {
      const auto micro_batches =
          divide_sequences(sequences, division).at(division.rank % division.in_step);
      CHECK(std::ssize(micro_batches) >= division.least_micro_batches);
      CHECK((division.rank % in_step == 0 || micro_batches.size() == count_of_neighbour));
      count_of_neighbour = micro_batches.size();
      for (const std::vector<size_t>& micro_batch : micro_batches) {
        int64_t tokens = 0;
        for (const size_t index : micro_batch) {
          ++times_taken[index];
          tokens += sequences[index].tokens;
          flops[division.rank] += sequences[index].flops;
        }
        CHECK(tokens <= division.token_budget);
      }
    }
    CHECK(std::ranges::count(times_taken, 1) == std::ssize(sequences));
    CHECK(std::ranges::max(flops) - std::ranges::min(flops) <= dearest);
  }
}

TEST_CASE("Short sequences share a micro-batch") {
  const std::vector<SequenceWork> sequences(10, {.tokens = 10, .flops = 1});
  CHECK(divide_sequences(sequences, {.token_budget = 100})[0].size() == 1);
  CHECK(divide_sequences(sequences, {.token_budget = 99})[0].size() == 2);
}

}  // namespace
}  // namespace trainer::testing
