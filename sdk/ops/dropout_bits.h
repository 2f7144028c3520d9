// The dropout mask, element by element. It needs no LibTorch, so that kernels can include it.
#pragma once

#include <cstdint>

namespace trainer::sdk {

/// `Word` is uint32_t or a vector of them. The factors are below 2^31, so that int64 tensors can
/// follow the same steps without overflow.
inline constexpr uint32_t dropout_factor_1 = 0x21f0aaadU;
inline constexpr uint32_t dropout_factor_2 = 0x735a2d97U;

template <class Word>
[[gnu::always_inline]] constexpr Word dropout_mix(Word bits) {
  bits = (bits ^ (bits >> 16U)) * dropout_factor_1;
  bits = (bits ^ (bits >> 15U)) * dropout_factor_2;
  return bits ^ (bits >> 15U);
}

/// `key` is the sequence's key XOR the site's; `index` counts the sequence's elements in C order,
/// modulo 2^32. The element is kept if the result is at least `dropout_threshold`. Adding to the
/// key's low word moves along the sequence, so a worker can draw the mask of its own part.
template <class Word>
[[gnu::always_inline]] constexpr Word dropout_bits(uint64_t key, Word index) {
  return dropout_mix(dropout_mix(index + static_cast<uint32_t>(key)) ^
                     static_cast<uint32_t>(key >> 32U));
}

[[gnu::always_inline]] inline uint32_t dropout_threshold(double probability) {
  return static_cast<uint32_t>(probability * 0x1p32);
}

}  // namespace trainer::sdk
