// How an int8 matmul quantizes its operands, along the axis that is summed over: their depth.
//
// 1. Each block of 32 values is rotated by the Hadamard transform, which spreads every outlier over
//    the block. Both operands turn alike, so the product is unchanged.
// 2. The depth is cut into spans. Each row of an operand has one scale in each span, which takes
//    its largest magnitude to 127, and the values are rounded to the nearest integer.
#pragma once

#include <cstdint>

namespace trainer::sdk::int8_recipe {

inline constexpr int64_t block = 32;
inline constexpr int levels = 127;
/// A span's sum fits an int32 many times over, and a large value coarsens no more than its span.
inline constexpr int64_t longest_span = 1024;
/// Smaller magnitudes share this one's scale, whose inverse is still finite.
inline constexpr float least_magnitude = 0x1p-100F;

/// The spans are as even as whole blocks allow. The last one may be shorter.
constexpr int64_t span_of(int64_t depth) {
  const int64_t spans = (depth + longest_span - 1) / longest_span;
  const int64_t blocks = (depth + block - 1) / block;
  return (blocks + spans - 1) / spans * block;
}

}  // namespace trainer::sdk::int8_recipe
