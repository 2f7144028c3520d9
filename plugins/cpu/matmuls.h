// Sends each matmul to our own kernel or to oneDNN.
#pragma once

#include <span>

#include "onednn_matmuls.h"
#include "processor.h"

namespace trainer::cpu {

class Matmuls {
 public:
  Matmuls(const Processor& processor, bool own_fp32, bool own_bf16)
      : processor_(processor), own_fp32_(own_fp32), own_bf16_(own_bf16) {}

  bool uses_onednn(Type type) const {
    return type == Type::f32 || widens(type) ? !own_fp32_ : !own_bf16_;
  }
  /// Whether a 16-bit type is multiplied as fp32, for want of instructions.
  bool widens(Type type) const {
    const bool lacks_bf16 = own_bf16_ ? !processor_.bf16_instructions : !processor_.avx512;
    return type == Type::fp16 || (type == Type::bf16 && lacks_bf16);
  }
  bool uses_own_bf16_kernel() const { return own_bf16_ && !widens(Type::bf16); }
  /// How many bf16 copies a weight needs. oneDNN packs one each for the forward and the backward
  /// pass, and generation reads a plain one.
  int bf16_copies(bool generates) const {
    if (widens(Type::bf16)) {
      return 0;
    }
    return own_bf16_ ? static_cast<int>(generates) : 2;
  }

  /// The right operand may have any type that a weight can have. oneDNN keeps its bf16 forms of an
  /// fp32 weight in `shadows`, if there are any.
  void multiply(const Matmul& matmul, Shadows* shadows = nullptr);
  /// For matmuls that do not depend on one another, and whose left operands have one type.
  void multiply_all(std::span<const Matmul> matmuls);

 private:
  /// On stand-ins for whatever the kernel for this type does not take as it is.
  void multiply_as(Type type, const Matmul& matmul, Shadows* shadows);

  Processor processor_;
  bool own_fp32_;
  bool own_bf16_;
  OneDnnMatmuls onednn_;
};

}  // namespace trainer::cpu
