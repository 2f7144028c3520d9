// A strided view of a part of a matrix, from which a matmul cuts its blocks and strips.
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

  int64_t element_bytes() const { return values.type == Type::f32 ? 4 : 2; }
  std::byte* address(int64_t row, int64_t column) const {
    return static_cast<std::byte*>(values.data) +
           (((row * row_step) + (column * column_step)) * element_bytes());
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
  int64_t row_lines() const { return divide_up(columns * element_bytes(), line_floats * 4); }
};

inline View view_of(const Matrix& matrix) {
  return {matrix.values, matrix.rows, matrix.columns, matrix.row_step, matrix.column_step};
}

}  // namespace trainer::cpu::TRAINER_ISA
