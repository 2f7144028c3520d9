// Runs matmuls on oneDNN primitives, each created once for its shape.
#pragma once

#include <cstdint>
#include <memory>

#include "int8_matrix.h"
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
  /// One span of it, into a result in fp32 or bf16.
  void multiply(const Int8Matmul& matmul, int64_t span);

  /// The fp32 `weight` in bf16, with the same steps.
  Matrix narrowed(const Matrix& weight, Shadows& shadows);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer::cpu
