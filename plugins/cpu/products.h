#pragma once

#include "onednn_products.h"
#include "processor.h"

namespace trainer::cpu {

/// Sends each matrix product to the code that can run it.
class Products {
 public:
  /// With `automatic`, each type goes to the faster code.
  enum class Choice { automatic, own, onednn };

  Products(const Processor& processor, Choice choice);

  bool is_own(Type type) const { return type == Type::f32 ? own_fp32_ : own_bf16_; }

  /// As `OneDnnProducts::multiply`.
  void multiply(const Product& product, Shadows* shadows = nullptr);

 private:
  void multiply_widened(const Product& product);

  Processor processor_;
  bool own_fp32_;
  bool own_bf16_;
  OneDnnProducts onednn_;
};

}  // namespace trainer::cpu
