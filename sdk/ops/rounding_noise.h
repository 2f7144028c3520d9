// The random bits of stochastic rounding. It needs no LibTorch, so that kernels can include it.
//
// A noise has 16 bits. It is added to the bits that rounding drops, so that a value is rounded up
// with the probability that leaves its mean unchanged.
#pragma once

#include <cstdint>

#include <trainer/sdk/ops/dropout_bits.h>

namespace trainer::sdk {

/// `key` stands for the tensor, and `count` is the number of the update. Give the result, and an
/// element's index, to `dropout_bits`.
[[gnu::always_inline]] constexpr uint64_t noise_key(uint64_t key, int64_t count) {
  return key ^ (uint64_t{dropout_mix(static_cast<uint32_t>(count))} << 32U);
}

/// One draw serves a weight and both of its moments, for which 8 bits are enough.
enum class NoiseFor { weight, first_moment, second_moment };

template <class Word>
[[gnu::always_inline]] constexpr Word noise_in(Word bits, NoiseFor use) {
  if (use == NoiseFor::weight) {
    return bits & 0xffffU;
  }
  return ((bits >> (use == NoiseFor::first_moment ? 8U : 16U)) & 0xff00U) | 0x80U;
}

}  // namespace trainer::sdk
