#pragma once

#include "onednn_products.h"
#include "processor.h"

namespace trainer::cpu {

/// Sends each matrix product to the code that can run it.
class Products {
 public:
  Products(const Processor& processor, bool own_fp32)
      : processor_(processor), own_fp32_(own_fp32) {}

  /// As `OneDnnProducts::multiply`.
  void multiply(const Product& product, Shadows* shadows = nullptr);

 private:
  void multiply_widened(const Product& product);

  Processor processor_;
  bool own_fp32_;
  OneDnnProducts onednn_;
};

}  // namespace trainer::cpu
