// Matrices and matmuls as plain pointers and strides, for code that does without LibTorch.
#pragma once

#include <cstdint>

#include <trainer/api/packing.h>

namespace trainer::cpu {

/// The packings follow in their own order. The steps of a packed matrix count values, with its rows
/// filled up to whole blocks, and a part of it begins at a block.
enum class Type { f32, bf16, fp16, nf4, int8, root8, fourth_root8 };

constexpr Packing packing_of(Type type) {
  return type < Type::nf4
             ? Packing::none
             : static_cast<Packing>(static_cast<int>(type) - static_cast<int>(Type::fp16));
}

constexpr Type type_of(Packing packing) {
  return static_cast<Type>(static_cast<int>(Type::fp16) + static_cast<int>(packing));
}

inline int64_t bytes_in(Type type, int64_t elements) {
  if (type >= Type::nf4) {
    return packed_bytes(packing_of(type), elements);
  }
  return elements * (type == Type::f32 ? 4 : 2);
}

/// Elements in memory that somebody else owns.
struct Values {
  void* data = nullptr;
  Type type = Type::f32;
};

/// One of the two steps is 1. They count elements.
struct Matrix {
  Values values;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 1;
};

inline Matrix transposed(const Matrix& matrix) {
  return {matrix.values, matrix.columns, matrix.rows, matrix.column_step, matrix.row_step};
}

inline Matrix advanced(Matrix matrix, int64_t elements) {
  matrix.values.data =
      static_cast<char*>(matrix.values.data) + bytes_in(matrix.values.type, elements);
  return matrix;
}

inline Matrix rows_of(Matrix matrix, int64_t first, int64_t count) {
  matrix.rows = count;
  return advanced(matrix, first * matrix.row_step);
}

inline Matrix columns_of(const Matrix& matrix, int64_t first, int64_t count) {
  return transposed(rows_of(transposed(matrix), first, count));
}

/// result = left × right, plus `bias` in every row if there is one, or else plus the old result if
/// `accumulate`. The result's column step is 1.
struct Matmul {
  Matrix left;
  Matrix right;
  Matrix result;
  const float* bias = nullptr;
  bool accumulate = false;
  /// Only the lower triangle is wanted. What a kernel writes beyond it, `mirror` overwrites.
  bool is_symmetric = false;
};

inline int64_t products_in(const Matmul& matmul) {
  return matmul.result.rows * matmul.result.columns * matmul.left.columns;
}

}  // namespace trainer::cpu
