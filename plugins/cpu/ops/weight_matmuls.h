// The three matmuls of a weight W [outputs, inputs], in full precision or in int8:
//   y = x Wᵀ + b,  dx = dy W,  dW = dyᵀ x
#pragma once

#include <span>
#include <string_view>

#include "tensors.h"

namespace trainer::cpu {

/// What the table of times calls them.
struct MatmulNames {
  std::string_view forward;
  std::string_view input_gradient;
  std::string_view weight_gradient;
};

inline constexpr MatmulNames addend_names{"addend", "addend input gradient",
                                          "addend weight gradient"};

/// These two are those of Int8Matmuls, with their times taken.
Int8Operands quantize(Engine& engine, std::span<const Matrix> matrices, Operand operand);
void multiply_all(Engine& engine, std::string_view name, std::span<const Int8Matmul> matmuls);

enum class Direction { forward, backward };

/// The weight's matrices, of which experts have several, as the right operands of y or of dx. They
/// are quantized only when the weight has changed.
const Int8Operands& int8_weights(Engine& engine, Parameter& weight, Direction direction);

/// The right operand of dW.
Int8Operands int8_input(Engine& engine, const Matrix& input);

/// It serves within an op's forward or backward pass. It is given all of the op's outputs and their
/// gradients, of which a low-rank addend may have only some columns.
class WeightMatmuls {
 public:
  WeightMatmuls(Engine& engine, Parameter& weight, int64_t first_output, const MatmulNames& names,
                const MatmulPrecision& precision = {});

  void forward(const Matrix& input, const float* bias, const Matrix& output, bool adds) const;
  void input_gradient(const Matrix& output_gradient, const Matrix& result, bool adds = false) const;
  void add_weight_gradient(const Matrix& output_gradient, const Matrix& input) const;
  void add_weight_gradient(const Matrix& output_gradient, const Int8Matrix& input) const;

 private:
  Matrix mine(const Matrix& outputs) const;
  Shadows* shadows() const;
  void run(std::string_view name, const Matmul& matmul, Shadows* shadows) const;
  void run(std::string_view name, const Matrix& left, Int8Matmul matmul) const;

  Engine* engine_;
  Parameter* weight_;
  int64_t first_output_;
  const MatmulNames* names_;
  MatmulPrecision precision_;
};

}  // namespace trainer::cpu
