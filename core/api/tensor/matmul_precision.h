// Which matmuls of the forward and backward passes take 8-bit operands.
#pragma once

namespace trainer {

/// `full` is the type of the activations.
enum class MatmulFormat { full, int8, fp8 };

struct MatmulPrecision {
  MatmulFormat format = MatmulFormat::full;
  /// The forward matmul stays in the type of the activations.
  bool is_backward_only = false;

  bool quantizes() const { return format != MatmulFormat::full; }
  bool quantizes_forward() const { return quantizes() && !is_backward_only; }
  bool operator==(const MatmulPrecision&) const = default;
};

}  // namespace trainer
