// A shuffle that is computed for one index at a time, and so needs no memory.
#pragma once

#include <bit>
#include <cstdint>

#include <trainer/api/random.h>

namespace trainer::data {

/// Where `index` goes in the permutation of [0, count) that `key` chooses. Stored runs depend on
/// this exact function.
///
/// A Feistel network permutes the smallest range of an even number of bits that holds `count`, and
/// is applied again until the result falls below `count`: fewer than four times on average.
constexpr uint64_t shuffled(uint64_t index, uint64_t count, uint64_t key) {
  constexpr uint64_t rounds = 8;
  const auto half = static_cast<unsigned>(std::bit_width(count - 1) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 0; round < rounds; ++round) {
      const uint64_t low = index & mask;
      const uint64_t noise = random::derive(random::derive(key, round), low) & mask;
      index = (low << half) | ((index >> half) ^ noise);
    }
  } while (index >= count);
  return index;
}

}  // namespace trainer::data
