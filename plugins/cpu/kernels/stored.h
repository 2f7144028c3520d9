// Loads and stores what an optimizer keeps, a block of a row at a time, in any of its types.
#pragma once

#include <trainer/sdk/ops/rounding_noise.h>

#include "functions.h"
#include "kernels.h"
#include "packed.h"

namespace trainer::cpu::TRAINER_ISA {

/// Where a block lies in the matrices of a piece, which may differ in their types and steps.
struct Place {
  int64_t row;
  int64_t column;
  /// At most `packed_block`. The values beyond load as zeros.
  int64_t count;

  std::byte* in(const Matrix& matrix) const {
    return static_cast<std::byte*>(advanced(matrix, (row * matrix.row_step) + column).values.data);
  }

  /// Calls `body(vector, offset, extent)` for every vector of a block.
  template <class Body>
  [[gnu::always_inline]] void for_each(Body body) const {
    if (count == packed_block) {
#pragma GCC unroll 16
      for (int vector = 0; vector < block_vectors; ++vector) {
        body(vector, vector * lanes, Whole{});
      }
    } else {
      for (int vector = 0; vector < block_vectors; ++vector) {
        body(vector, vector * lanes, Part{max(0, min(lanes, count - (vector * lanes)))});
      }
    }
  }
};

template <class Body>
void for_blocks(const Matrix& shape, Body body) {
  for (int64_t row = 0; row < shape.rows; ++row) {
    for (int64_t column = 0; column < shape.columns; column += packed_block) {
      body(Place{row, column, min(packed_block, shape.columns - column)});
    }
  }
}

/// The random bits of a block.
struct BlockNoise {
  /// `columns` are those of the piece.
  BlockNoise(const Noise& noise, const Place& place, int64_t columns) : is_on(noise.is_on) {
    const auto first = static_cast<uint32_t>(noise.first + (place.row * columns) + place.column);
    for (int vector = 0; vector < block_vectors && is_on; ++vector) {
      bits[vector] = sdk::dropout_bits(
          noise.key, reinterpret_cast<Words>(lane_numbers() + (vector * lanes)) + first);
    }
  }

  bool is_on;
  Words bits[block_vectors];
};

class BlockValues {
 public:
  BlockValues(const Matrix& matrix, const Place& place) {
    const auto read = [&](auto from) {
      place.for_each([&](int vector, int offset, auto extent) {
        values_[vector] = load(from + offset, extent);
      });
    };
    std::byte* const data = place.in(matrix);
    if (matrix.values.type == Type::root8) {
      read(Packed<Packing::root8>{data});
    } else if (matrix.values.type == Type::fourth_root8) {
      read(Packed<Packing::fourth_root8>{data});
    } else {
      with_f32_or_bf16({data, matrix.values.type}, read);
    }
  }

  Floats& operator[](int vector) { return values_[vector]; }

  void store_to(const Matrix& matrix, const Place& place, const BlockNoise& noise,
                sdk::NoiseFor use) const {
    std::byte* const data = place.in(matrix);
    const Type type = matrix.values.type;
    if (type == Type::root8) {
      pack<Packing::root8>(data, noise, use);
    } else if (type == Type::fourth_root8) {
      pack<Packing::fourth_root8>(data, noise, use);
    } else if (type == Type::bf16 && noise.is_on) {
      place.for_each([&](int vector, int offset, auto extent) {
        const auto bits = reinterpret_cast<Words>(values_[vector]);
        // The noise could carry a NaN's bits over into a zero.
        const Words noisy = (bits & 0x7fffffffU) > 0x7f800000U
                                ? Words{} + 0x7fc00000U
                                : bits + sdk::noise_in(noise.bits[vector], use);
        store_bits(reinterpret_cast<Bf16*>(data) + offset,
                   __builtin_convertvector(noisy >> 16U, HalfWords), extent);
      });
    } else {
      with_f32_or_bf16({data, type}, [&](auto* to) {
        place.for_each([&](int vector, int offset, auto extent) {
          store(to + offset, values_[vector], extent);
        });
      });
    }
  }

 private:
  template <Packing Kind>
  void pack(std::byte* block, const BlockNoise& noise, sdk::NoiseFor use) const {
    using Bytes = uint8_t __attribute__((vector_size(lanes)));
    // Magnitudes are compared by their bits, so that a NaN is the largest.
    const auto larger = [](Floats a, Floats b) {
      return reinterpret_cast<Ints>(a) > reinterpret_cast<Ints>(b) ? a : b;
    };
    const auto magnitude = [](Floats a) {
      return reinterpret_cast<Floats>(reinterpret_cast<Ints>(a) & INT32_MAX);
    };
    Floats largest{};
    for (const Floats values : values_) {
      largest = larger(magnitude(values), largest);
    }
    const float scale = fold_lanes(largest, larger);
    std::memcpy(block, &scale, sizeof scale);
    const float inverse = 1 / (scale > least_packed_scale ? scale : least_packed_scale);
    for (int vector = 0; vector < block_vectors; ++vector) {
      const Floats values = values_[vector];
      const Floats root = sqrt(magnitude(values) * inverse);
      const Floats chance =
          __builtin_convertvector(reinterpret_cast<Ints>(sdk::noise_in(noise.bits[vector], use)),
                                  Floats) *
          0x1p-16F;
      const Floats level =
          ((Kind == Packing::root8 ? root : sqrt(root)) * levels_of(Kind)) + chance;
      Ints codes = __builtin_convertvector(min(level, splat(levels_of(Kind))), Ints);
      if constexpr (Kind == Packing::root8) {
        codes = values < 0 ? -codes : codes;
      } else {
        codes = values > 0 && codes == 0 ? Ints{} + 1 : codes;
      }
      store_bits(block + packed_scale_bytes + (vector * lanes),
                 __builtin_convertvector(codes, Bytes), Whole{});
    }
  }

  Floats values_[block_vectors];
};

}  // namespace trainer::cpu::TRAINER_ISA
