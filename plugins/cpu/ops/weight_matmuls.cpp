#include "weight_matmuls.h"

#include <array>
#include <optional>

namespace trainer::cpu {
namespace {

struct WeightCopies final : ComputeCopy {
  struct Int8Copy {
    Int8Operands operands;
    std::optional<uint64_t> version;
  };

  Shadows shadows;
  /// For each Direction.
  std::array<Int8Copy, 2> int8;
};

WeightCopies& copies_of(Parameter& weight) {
  std::unique_ptr<ComputeCopy>& slot = weight.compute_copy();
  if (!slot) {
    slot = std::make_unique<WeightCopies>();
  }
  return static_cast<WeightCopies&>(*slot);
}

}  // namespace

Int8Operands quantize(Engine& engine, std::span<const Matrix> matrices, Operand operand) {
  Int8Operands operands;
  const bool by_rows = matrices.front().column_step == 1;
  engine.times.measure(by_rows ? "quantize by token" : "quantize by channel",
                       [&] { operands = engine.int8.quantize(matrices, operand); });
  return operands;
}

void multiply_all(Engine& engine, std::string_view name, std::span<const Int8Matmul> matmuls) {
  double flops = 0;
  for (const Int8Matmul& matmul : matmuls) {
    flops += 2.0 * static_cast<double>(matmul.left.rows * matmul.right.rows * matmul.left.depth);
  }
  engine.times.measure(name, flops, [&] { engine.int8.multiply_all(matmuls); });
}

const Int8Operands& int8_weights(Engine& engine, Parameter& weight, Direction direction) {
  auto& [operands, version] = copies_of(weight).int8.at(static_cast<size_t>(direction));
  if (version == weight.version()) {
    return operands;
  }
  const Matrix all = matrix_of(weight.master());
  const int64_t outputs = weight.master().size(-2);
  std::vector<Matrix> matrices;
  for (int64_t first = 0; first < all.rows; first += outputs) {
    const Matrix matrix = rows_of(all, first, outputs);
    matrices.push_back(direction == Direction::forward ? matrix : transposed(matrix));
  }
  operands = {};  // The new copy takes the memory of the old.
  engine.times.measure("quantize weights",
                       [&] { operands = engine.int8.quantize(matrices, Operand::right); });
  version = weight.version();
  return operands;
}

Int8Operands int8_input(Engine& engine, const Matrix& input) {
  return quantize(engine, std::array{transposed(input)}, Operand::right);
}

WeightMatmuls::WeightMatmuls(Engine& engine, Parameter& weight, int64_t first_output,
                             at::ScalarType dtype, const MatmulNames& names,
                             const MatmulPrecision& precision)
    : engine_(&engine),
      weight_(&weight),
      first_output_(first_output),
      dtype_(dtype),
      names_(&names),
      precision_(precision) {}

void WeightMatmuls::forward(const Matrix& input, const float* bias, const Matrix& output,
                            bool adds) {
  if (precision_.quantizes_forward()) {
    run(names_->forward, input,
        {{}, int8_weights(*engine_, *weight_, Direction::forward)[0], mine(output), bias, adds});
  } else {
    run(names_->forward, {input, transposed(values()), mine(output), bias, adds}, shadows());
  }
}

void WeightMatmuls::input_gradient(const Matrix& output_gradient, const Matrix& result) {
  if (precision_.quantizes()) {
    run(names_->input_gradient, mine(output_gradient),
        {{}, int8_weights(*engine_, *weight_, Direction::backward)[0], result});
  } else {
    run(names_->input_gradient, {mine(output_gradient), values(), result}, shadows());
  }
}

void WeightMatmuls::add_weight_gradient(const Matrix& output_gradient, const Matrix& input) const {
  if (precision_.quantizes()) {
    add_weight_gradient(output_gradient, int8_input(*engine_, input)[0]);
    return;
  }
  const GradientSum sum = claim_gradient(weight_);
  run(names_->weight_gradient,
      {transposed(mine(output_gradient)), input, gradient_at(sum.data), nullptr, sum.accumulate},
      nullptr);
}

void WeightMatmuls::add_weight_gradient(const Matrix& output_gradient,
                                        const Int8Matrix& input) const {
  const GradientSum sum = claim_gradient(weight_);
  run(names_->weight_gradient, transposed(mine(output_gradient)),
      {{}, input, gradient_at(sum.data), nullptr, sum.accumulate});
}

Matrix WeightMatmuls::mine(const Matrix& outputs) const {
  return columns_of(outputs, first_output_, weight_->master().size(0));
}

Matrix WeightMatmuls::values() {
  if (!values_.defined()) {
    const at::Tensor& master = weight_->master();
    values_ = master.scalar_type() == at::kFloat ? master : master.to(dtype_);
  }
  return matrix_of(values_);
}

Shadows* WeightMatmuls::shadows() {
  if (weight_->master().scalar_type() != at::kFloat) {
    return nullptr;
  }
  if (weight_->is_held_once() && !passing_shadows_) {
    passing_shadows_ = std::make_unique<Shadows>();
  }
  Shadows& shadows = passing_shadows_ ? *passing_shadows_ : copies_of(*weight_).shadows;
  shadows.set_version(weight_->version());
  return &shadows;
}

Matrix WeightMatmuls::gradient_at(float* data) const {
  Matrix gradient = matrix_of(weight_->master());
  gradient.values = {data};
  return gradient;
}

void WeightMatmuls::run(std::string_view name, const Matmul& matmul, Shadows* shadows) const {
  const double flops = 2.0 * products_in(matmul);
  engine_->times.measure(name, flops, [&] { engine_->matmuls.multiply(matmul, shadows); });
}

void WeightMatmuls::run(std::string_view name, const Matrix& left, Int8Matmul matmul) const {
  const Int8Operands quantized = quantize(*engine_, {&left, 1}, Operand::left);
  matmul.left = quantized[0];
  multiply_all(*engine_, name, {&matmul, 1});
}

}  // namespace trainer::cpu
