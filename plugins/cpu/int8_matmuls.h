// Quantizes the operands of int8 matmuls, and sends those to our own kernel or to oneDNN.
#pragma once

#include <span>
#include <vector>

#include "memory_pool.h"
#include "onednn_matmuls.h"
#include "processor.h"

namespace trainer::cpu {

/// Quantized matrices, and their memory.
struct Int8Operands {
  std::vector<Int8Matrix> matrices;
  Buffer memory;

  const Int8Matrix& operator[](size_t index) const { return matrices[index]; }
};

class Int8Matmuls {
 public:
  Int8Matmuls(const Processor& processor, bool uses_own_kernel);

  Int8Method method() const { return method_; }

  /// Each is [rows, depth]; see Int8Matrix. Those with no element get no memory.
  Int8Operands quantize(std::span<const Matrix> matrices, Operand operand) const;
  /// They do not depend on one another.
  void multiply_all(std::span<const Int8Matmul> matmuls);

 private:
  void multiply_on_onednn(const Int8Matmul& matmul);

  const Kernels* kernels_;
  Int8Method method_;
  OneDnnMatmuls onednn_;
};

}  // namespace trainer::cpu
