#include "plan/shared_prefixes.h"

#include <random>
#include <utility>

#include "configured.h"

namespace trainer::testing {
namespace {

/// Documents of few kinds of token, so that many begin alike.
Tokens random_documents(std::mt19937& dice) {
  Tokens tokens;
  for (int64_t document = 1; document <= 12; ++document) {
    const int64_t length = std::uniform_int_distribution(1, 9)(dice);
    int64_t id = 0;
    for (int64_t position = 0; position < length; ++position) {
      const int64_t target = dice() % 8 == 0 ? 1 : 0;
      tokens.push_back({.id = std::exchange(id, target),
                        .target = target,
                        .position = position,
                        .document = document,
                        .number = document,
                        .weight = dice() % 6 == 0 ? 1.0F : 0.0F});
    }
  }
  return tokens;
}

TEST_CASE("A token shares only the row of one that has the same past, and neither is a target") {
  std::mt19937 dice(0);
  int64_t repeats = 0;
  for (int trial = 0; trial < 200; ++trial) {
    INFO(trial);
    const Tokens tokens = random_documents(dice);
    const SharedRows shared = share_prefixes(tokens, 4);
    repeats += shared.repeats;
    CHECK(shared.repeats % 4 == 0);
    for (int64_t index = 0; index < std::ssize(shared.row_of_token); ++index) {
      const int64_t row = shared.row_of_token[index];
      REQUIRE(row < std::ssize(tokens) - shared.repeats);
      const int64_t first = shared.tokens_by_row[row];
      if (first == index) {
        continue;
      }
      CHECK(row < shared.rows);
      REQUIRE(tokens[first].position == tokens[index].position);
      CHECK(tokens[first].weight + tokens[index].weight == 0);
      for (int64_t back = 0; back <= tokens[index].position; ++back) {
        CHECK(tokens[first - back].id == tokens[index - back].id);
      }
    }
  }
  CHECK(repeats > 2000);
}

}  // namespace
}  // namespace trainer::testing
