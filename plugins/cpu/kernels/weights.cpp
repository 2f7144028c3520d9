// Masking and microscaling (MX) of weights, for sparsity and compression:
//   apply_masks: w = kept ? w : other, elementwise
//   microscale:  y = s round(x / s), to the nearest small float, for each 32 elements of a row,
//                with s = 2^(floor(log2(max |x|)) - most_exponent)
#include <bit>

#include "../threads.h"
#include "packed.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

/// Sets all bits of the lanes whose flag is true.
Ints load_flags(const bool* from) {
  return -load_bytes<false>(reinterpret_cast<const std::byte*>(from));
}

Ints bits_of(Floats values) {
  return reinterpret_cast<Ints>(values);
}

// Most optimizers leave zeros unchanged, and checking that is much cheaper than writing them.
bool is_masked(const MaskPiece piece, int64_t count) {
  Ints strays{};
  for (int64_t index = 0; index < count; index += lanes) {
    strays |= bits_of(load(piece.values + index)) & ~load_flags(piece.kept + index);
  }
  return max_of(strays != 0 ? splat(1) : Floats{}) == 0;
}

void mask_piece(const MaskPiece piece) {
  const int64_t whole = piece.count / lanes * lanes;
  if (piece.others != nullptr || !is_masked(piece, whole)) {
    for (int64_t index = 0; index < whole; index += lanes) {
      const Floats others = piece.others != nullptr ? load(piece.others + index) : Floats{};
      store(piece.values + index,
            load_flags(piece.kept + index) != 0 ? load(piece.values + index) : others);
    }
  }
  for (int64_t index = whole; index < piece.count; ++index) {
    if (!piece.kept[index]) {
      piece.values[index] = piece.others != nullptr ? piece.others[index] : 0;
    }
  }
}

constexpr int32_t exponent_bits = 0x7f800000;
constexpr int32_t magnitude_bits = 0x7fffffff;
constexpr int64_t block = 32;

float two_to(int64_t exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23U);
}

void round_block(const MicroscaleCall& call, const float* from, float* to, int64_t count) {
  Floats powers{};
  for_vectors(count, [&](int64_t index, auto extent) {
    powers =
        max(powers, reinterpret_cast<Floats>(bits_of(load(from + index, extent)) & exponent_bits));
  });
  const auto top = std::bit_cast<uint32_t>(max_of(powers));
  const int64_t scale = max(static_cast<int64_t>(top >> 23U) - 127 - call.most_exponent, -127);
  const float inverse = two_to(-scale);
  // Twice the scale, since the least scale is no normal number.
  const float twice = top == exponent_bits ? __builtin_nanf("") : two_to(scale + 1);
  const Floats least_power = splat(two_to(call.least_exponent));
  const float to_last_bit = two_to(23 - call.mantissa_bits);
  for_vectors(count, [&](int64_t index, auto extent) {
    const Ints bits = bits_of(load(from + index, extent) * inverse);
    // Adding this offset rounds away the bits that the format lacks, with ties to even.
    const Floats offset =
        max(reinterpret_cast<Floats>(bits & exponent_bits), least_power) * to_last_bit;
    const Floats rounded = min((reinterpret_cast<Floats>(bits & magnitude_bits) + offset) - offset,
                               splat(call.largest));
    store(to + index,
          reinterpret_cast<Floats>(bits_of(rounded * 0.5F * twice) | (bits & ~magnitude_bits)),
          extent);
  });
}

}  // namespace

void apply_masks(std::span<const MaskPiece> pieces) {
  parallel(static_cast<int64_t>(pieces.size()), [&](int64_t index) { mask_piece(pieces[index]); });
}

void microscale(const MicroscaleCall& call) {
  const int64_t width = call.values.columns;
  const auto* const values = static_cast<const float*>(call.values.values.data);
  parallel_ranges(call.values.rows, rows_per_task(width), [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      for (int64_t column = 0; column < width; column += block) {
        const int64_t place = (row * width) + column;
        round_block(call, values + place, call.result + place, min(block, width - column));
      }
    }
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
