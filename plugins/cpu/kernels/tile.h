// The innermost piece of every matmul: a tile in registers, with sums[i, j] += column[i] row[j].
#pragma once

#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

/// With 16 registers, GCC's own choice among the forms of this instruction spills some of the sums.
[[gnu::always_inline]] inline Floats add_product(Floats sum, Floats a, Floats b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
#else
  return sum + (a * b);
#endif
}

template <int Rows, int Vectors>
struct Tile {
  Floats sums[Rows][Vectors] = {};

  /// Adds the outer product of a column, whose elements are `step` apart, and a row.
  template <auto AddProduct = add_product>
  [[gnu::always_inline]] void add(const float* column, int64_t step, const float* row) {
    Floats factors[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      factors[j] = load(row + (j * lanes));
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Floats factor = splat(column[i * step]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = AddProduct(sums[i][j], factor, factors[j]);
      }
    }
  }

  /// Calls `body(row, column, sums)` for each vector.
  template <class Body>
  [[gnu::always_inline]] void for_each(Body body) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        body(i, j * lanes, sums[i][j]);
      }
    }
  }
};

}  // namespace trainer::cpu::TRAINER_ISA
