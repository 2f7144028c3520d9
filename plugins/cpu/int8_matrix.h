// The operands of int8 matmuls, quantized by the SDK's recipe, for code that does without LibTorch.
#pragma once

#include <cstddef>
#include <cstdint>

#include <trainer/sdk/ops/int8_recipe.h>

#include "matrix.h"

namespace trainer::cpu {

namespace recipe = sdk::int8_recipe;

/// How bytes are multiplied, which decides how they are stored.
enum class Int8Method {
  /// Four products are added to an int32 at once.
  vnni,
  /// Two products are first added in an int16, so the right operand has only 7 bits.
  pairs,
  onednn,
};

enum class Operand { left, right };

/// [rows, depth]. A right operand is thus stored as the transpose of the factor that it stands for.
///
/// For our kernels each span has a piece for each group of as many rows as a vector has lanes. A
/// piece is a vector of scales, one of offsets, and then one for each four bytes of the rows. The
/// left operand is unsigned, with 128 for zero, and the right one's offsets make up for that.
///
/// For oneDNN each span has the scales of all rows, and then the rows of signed bytes.
struct Int8Matrix {
  /// What a piece has for each row, before its values.
  static constexpr int64_t header_bytes = 8;

  std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t depth = 0;

  int64_t span() const { return recipe::span_of(depth); }
  int64_t spans() const { return (depth + span() - 1) / span(); }
  /// In whole blocks.
  int64_t length_of(int64_t index) const {
    const int64_t rest = depth - (index * span());
    return rest < span() ? (rest + recipe::block - 1) / recipe::block * recipe::block : span();
  }
  int64_t padded_rows() const { return (rows + 15) / 16 * 16; }
  int64_t span_bytes() const { return padded_rows() * (header_bytes + span()); }
  std::byte* span_at(int64_t index) const { return data + (index * span_bytes()); }

  /// For our kernels. `row` is the first of a group.
  std::byte* piece_at(int64_t index, int64_t row) const {
    return span_at(index) + (row * (header_bytes + span()));
  }
  /// For oneDNN.
  float* plain_scales_at(int64_t index) const { return reinterpret_cast<float*>(span_at(index)); }
  std::byte* plain_row_at(int64_t index, int64_t row) const {
    return span_at(index) + (padded_rows() * header_bytes) + (row * length_of(index));
  }
};

/// `from` and `to` have the same shape.
struct Quantization {
  Matrix from;
  Int8Matrix to;
  Operand operand = Operand::left;
};

/// As Matmul, with `right` transposed. The result may have any type.
struct Int8Matmul {
  Int8Matrix left;
  Int8Matrix right;
  Matrix result;
  const float* bias = nullptr;
  bool accumulate = false;
};

/// result = addend + bias + sums × row_scales × column_scales. At most one of the first two has
/// data.
struct ScaledSums {
  /// Contiguous.
  const int32_t* sums = nullptr;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const float* bias = nullptr;
  Matrix addend;
  Matrix result;
};

}  // namespace trainer::cpu
