// Formats with fewer than 16 bits a value. It needs no LibTorch, so that kernels can include it.
//
// A packed array is one of bytes. Each row is cut into blocks of 64 values, the last one filled up
// with zeros. A block is its largest magnitude in fp32, and then a code for each value, which
// stands for a share of that magnitude. So rows can be sharded and stacked like any others, and
// packing what was unpacked changes nothing.
#pragma once

#include <array>
#include <cstdint>

namespace trainer {

enum class Packing : uint8_t {
  none,
  /// QLoRA's NormalFloat: an index into `nf4_values`. Of each 32 values, byte i has value i in its
  /// low half, and value i + 16 in its high half.
  nf4,
  /// q / 127, for a signed byte q.
  int8,
  /// The square of that, with its sign. For a momentum, whose small values matter too.
  root8,
  /// (q / 255)⁴, for an unsigned byte q, which is 0 only for a zero. For a second moment.
  fourth_root8,
};

inline constexpr int64_t packed_block = 64;
inline constexpr int64_t packed_scale_bytes = sizeof(float);
/// A smaller magnitude would have no finite inverse.
inline constexpr float least_packed_scale = 1e-37F;

/// Quantiles of the normal distribution, from Dettmers et al., "QLoRA" (2023), appendix E.
inline constexpr std::array<float, 16> nf4_values{-1.0F,
                                                  -0.6961928009986877F,
                                                  -0.5250730514526367F,
                                                  -0.39491748809814453F,
                                                  -0.28444138169288635F,
                                                  -0.18477343022823334F,
                                                  -0.09105003625154495F,
                                                  0.0F,
                                                  0.07958029955625534F,
                                                  0.16093020141124725F,
                                                  0.24611230194568634F,
                                                  0.33791524171829224F,
                                                  0.44070982933044434F,
                                                  0.5626170039176941F,
                                                  0.7229568362236023F,
                                                  1.0F};

constexpr int64_t block_bytes(Packing packing) {
  return packed_scale_bytes + (packing == Packing::nf4 ? packed_block / 2 : packed_block);
}

/// Of a row with so many values.
constexpr int64_t packed_bytes(Packing packing, int64_t values) {
  return (values + packed_block - 1) / packed_block * block_bytes(packing);
}

/// The largest code of the formats with 8 bits.
constexpr float levels_of(Packing packing) {
  return packing == Packing::fourth_root8 ? 255 : 127;
}

/// The share of its block's largest magnitude that an 8-bit code stands for. `Number` is float, or
/// a vector of them.
template <class Number>
[[gnu::always_inline]] constexpr Number share_of_code(Packing packing, Number code) {
  const Number root = code * (1 / levels_of(packing));
  if (packing == Packing::int8) {
    return root;
  }
  const Number square = root * root;
  return packing == Packing::root8 ? (code < 0 ? -square : square) : square * square;
}

static_assert(share_of_code(Packing::int8, 127.0F) == 1 &&
              share_of_code(Packing::fourth_root8, 255.0F) == 1);

}  // namespace trainer
