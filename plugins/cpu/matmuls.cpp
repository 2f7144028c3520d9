#include "matmuls.h"

#include <algorithm>

#include "memory_pool.h"

namespace trainer::cpu {
namespace {

// An fp32 stand-in for a matrix of any type.
class Widened {
 public:
  Widened(const Kernels& kernels, const Matrix& matrix) : kernels_(&kernels), wide_(matrix) {
    if (matrix.values.type != Type::f32) {
      narrow_ = as_stored(matrix);
      memory_ = Buffer(narrow_.rows * narrow_.row_step * sizeof(float));
      wide_.values = {memory_.as<float>()};
    }
  }

  const Matrix& matrix() const { return wide_; }
  void read() const { copy(narrow_, as_stored(wide_)); }
  void write_back() const { copy(as_stored(wide_), narrow_); }

 private:
  static Matrix as_stored(const Matrix& matrix) {
    return matrix.column_step == 1 ? matrix : transposed(matrix);
  }

  void copy(const Matrix& from, const Matrix& to) const {
    if (narrow_.values.data != nullptr) {
      kernels_->convert(from, to);
    }
  }

  const Kernels* kernels_;
  Matrix wide_;
  Matrix narrow_;
  Buffer memory_;
};

bool is_one_token(const Matmul& matmul) {
  return matmul.left.rows == 1 && matmul.left.column_step == 1 && matmul.right.row_step == 1 &&
         !matmul.accumulate && matmul.result.values.type == matmul.left.values.type;
}

}  // namespace

void Matmuls::multiply(const Matmul& matmul, Shadows* shadows) {
  const Type type = matmul.left.values.type;
  const bool reads_weights_as_they_are =
      type == Type::f32 ? own_fp32_ : widens(type) || matmul.right.values.type == type;
  if (is_one_token(matmul) && reads_weights_as_they_are) {
    processor_.kernels->multiply_vector(matmul);
  } else if (widens(type)) {
    multiply_widened(matmul);
  } else if (type == Type::bf16 && shadows != nullptr && is_one_token(matmul)) {
    processor_.kernels->multiply_vector(
        {matmul.left, onednn_.narrowed(matmul.right, *shadows), matmul.result, matmul.bias});
  } else if (uses_onednn(type)) {
    onednn_.multiply(matmul, shadows);
  } else {
    processor_.kernels->multiply(matmul);
  }
}

void Matmuls::multiply_all(std::span<const Matmul> matmuls) {
  const Type type = matmuls.empty() ? Type::f32 : matmuls.front().left.values.type;
  if (std::ranges::all_of(matmuls, is_one_token)) {
    std::ranges::for_each(matmuls, processor_.kernels->multiply_vector);
  } else if (!widens(type) && !uses_onednn(type)) {
    processor_.kernels->multiply_all(matmuls);
  } else {
    std::ranges::for_each(matmuls, [&](const Matmul& matmul) { multiply(matmul); });
  }
}

void Matmuls::multiply_widened(const Matmul& matmul) {
  const Widened left(*processor_.kernels, matmul.left);
  const Widened right(*processor_.kernels, matmul.right);
  const Widened result(*processor_.kernels, matmul.result);
  left.read();
  right.read();
  if (matmul.accumulate) {
    result.read();
  }
  multiply({left.matrix(), right.matrix(), result.matrix(), matmul.bias, matmul.accumulate,
            matmul.is_symmetric});
  result.write_back();
}

}  // namespace trainer::cpu
