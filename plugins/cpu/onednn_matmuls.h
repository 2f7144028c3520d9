// Runs matmuls on oneDNN primitives, each created once for its shape.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "matrix.h"

namespace trainer::cpu {

/// The bf16 forms of one weight, in the layouts that oneDNN asked for.
class Shadows {
 public:
  Shadows();
  Shadows(const Shadows&) = delete;
  Shadows& operator=(const Shadows&) = delete;
  ~Shadows();

  /// Forms made at another version of the weight are made again when they are next used.
  void set_version(uint64_t version) { version_ = version; }

 private:
  friend class OneDnnMatmuls;
  struct Forms;
  std::unique_ptr<Forms> forms_;
  uint64_t version_ = 0;
};

class OneDnnMatmuls {
 public:
  OneDnnMatmuls();
  OneDnnMatmuls(const OneDnnMatmuls&) = delete;
  OneDnnMatmuls& operator=(const OneDnnMatmuls&) = delete;
  ~OneDnnMatmuls();

  /// The operands have one type, except that an fp32 weight on the right may meet bf16 on the left.
  /// That takes the weight's `shadows`.
  void multiply(const Matmul& matmul, Shadows* shadows);

  /// sums [rows, columns] = left [rows, depth] × right [columns, depth]ᵀ, all contiguous.
  struct OfBytes {
    const std::byte* left;
    const std::byte* right;
    int32_t* sums;
    int64_t rows;
    int64_t columns;
    int64_t depth;
  };
  void multiply(const OfBytes& matmul);

  /// The fp32 `weight` in bf16, with the same steps.
  Matrix narrowed(const Matrix& weight, Shadows& shadows);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer::cpu
