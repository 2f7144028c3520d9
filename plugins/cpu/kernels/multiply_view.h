// A strided view of a part of a matrix, from which a matmul cuts its blocks and strips, and into
// which it stores its tiles.
#pragma once

#include <cstddef>

#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

struct View {
  Values values;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;

  int64_t row_bytes() const { return bytes_in(values.type, columns); }
  std::byte* address(int64_t row, int64_t column) const {
    return static_cast<std::byte*>(values.data) +
           bytes_in(values.type, (row * row_step) + (column * column_step));
  }
  View part(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    return {{address(row, column), values.type},
            min(most_rows, rows - row),
            min(most_columns, columns - column),
            row_step,
            column_step};
  }
  bool empty() const { return rows <= 0 || columns <= 0; }
  /// The same memory, with a column step of 1.
  View as_stored() const {
    return column_step == 1 ? *this : View{values, columns, rows, column_step, 1};
  }
  /// The cache lines of one row.
  int64_t row_lines() const { return divide_up(row_bytes(), line_floats * 4); }
};

inline View view_of(const Matrix& matrix) {
  return {matrix.values, matrix.rows, matrix.columns, matrix.row_step, matrix.column_step};
}

/// What a matmul's sums are added to in `result`, a part of its own from `column` on. It has no
/// data if they are added to nothing.
inline View addend_of(const float* bias, bool accumulate, const View& result, int64_t column) {
  if (accumulate) {
    return result;
  }
  return bias != nullptr
             ? View{{const_cast<float*>(bias) + column}, result.rows, result.columns, 0, 1}
             : View{};
}

/// Stores a tile's sums, plus the addend if that has data, from `column` of the result on.
template <class Slots, int Columns, class Sums>
void finish_tile(Sums& tile, const View& addend, const View& result, int64_t column) {
  // `extent_at(offset)` tells how much of each vector is within the result.
  const auto finish = [&](auto extent_at) {
    if (addend.values.data != nullptr) {
      Slots::with_elements(addend.values, [&, step = addend.row_step](const auto* from) {
        tile.for_each([&](int row, int offset, Floats& sums) {
          sums += load(from + column + (row * step) + offset, extent_at(offset));
        });
      });
    }
    Slots::with_elements(result.values, [&, step = result.row_step](auto* to) {
      tile.for_each([&](int row, int offset, Floats sums) {
        Slots::store_sums(to + column + (row * step) + offset, sums, extent_at(offset));
      });
    });
  };
  if (const int64_t present = result.columns - column; present < Columns) {
    finish([=](int offset) { return Part{max(0, min(lanes, present - offset))}; });
  } else {
    finish([](int /*offset*/) { return Whole{}; });
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
