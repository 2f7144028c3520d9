// A stand-in for a matrix in another type, with the same steps.
#pragma once

#include "kernels/kernels.h"
#include "memory_pool.h"

namespace trainer::cpu {

/// It is the matrix itself if that has the type already. Otherwise it begins without values.
class Converted {
 public:
  Converted(const Kernels& kernels, const Matrix& matrix, Type type)
      : kernels_(&kernels), stand_in_(matrix) {
    if (matrix.values.type != type) {
      original_ = as_stored(matrix);
      memory_ = Buffer(bytes_in(type, original_.rows * original_.row_step));
      stand_in_.values = {memory_.as<void>(), type};
    }
  }

  const Matrix& matrix() const { return stand_in_; }
  const Matrix& read() const {
    copy(original_, as_stored(stand_in_));
    return stand_in_;
  }
  void write_back() const { copy(as_stored(stand_in_), original_); }

 private:
  static Matrix as_stored(const Matrix& matrix) {
    return matrix.column_step == 1 ? matrix : transposed(matrix);
  }

  void copy(const Matrix& from, const Matrix& to) const {
    if (original_.values.data != nullptr) {
      kernels_->convert(from, to);
    }
  }

  const Kernels* kernels_;
  Matrix stand_in_;
  Matrix original_;
  Buffer memory_;
};

}  // namespace trainer::cpu
