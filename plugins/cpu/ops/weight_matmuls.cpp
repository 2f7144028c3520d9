#include "weight_matmuls.h"

#include <array>
#include <memory>
#include <optional>

#include "../converted.h"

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
  auto& copies = copies_of(weight).int8;
  const WeightCopies::Int8Copy& wanted = copies.at(static_cast<size_t>(direction));
  if (wanted.version == weight.version()) {
    return wanted.operands;
  }
  const Matrix held = matrix_of(weight);
  const Converted unpacked(engine.kernels, held,
                           weight.packing() != Packing::none ? Type::f32 : held.values.type);
  const Matrix all = unpacked.read();
  const int64_t outputs = weight.master().size(-2);
  // A copy that the last step used is renewed at once, while the weight is in the cache.
  for (const Direction each : {Direction::forward, Direction::backward}) {
    WeightCopies::Int8Copy& copy = copies.at(static_cast<size_t>(each));
    if (each != direction && (!copy.version || copy.version == weight.version())) {
      continue;
    }
    std::vector<Matrix> matrices;
    for (int64_t first = 0; first < all.rows; first += outputs) {
      const Matrix matrix = rows_of(all, first, outputs);
      matrices.push_back(each == Direction::forward ? matrix : transposed(matrix));
    }
    copy.operands = {};  // The new copy takes the memory of the old.
    engine.times.measure("quantize weights",
                         [&] { copy.operands = engine.int8.quantize(matrices, Operand::right); });
    copy.version = weight.version();
  }
  return wanted.operands;
}

Int8Operands int8_input(Engine& engine, const Matrix& input) {
  return quantize(engine, std::array{transposed(input)}, Operand::right);
}

WeightMatmuls::WeightMatmuls(Engine& engine, Parameter& weight, int64_t first_output,
                             const MatmulNames& names, const MatmulPrecision& precision)
    : engine_(&engine),
      weight_(&weight),
      first_output_(first_output),
      names_(&names),
      precision_(precision) {}

void WeightMatmuls::forward(const Matrix& input, const float* bias, const Matrix& output,
                            bool adds) const {
  if (precision_.quantizes_forward()) {
    run(names_->forward, input,
        {{}, int8_weights(*engine_, *weight_, Direction::forward)[0], mine(output), bias, adds});
  } else {
    run(names_->forward, {input, transposed(matrix_of(*weight_)), mine(output), bias, adds},
        shadows());
  }
}

void WeightMatmuls::input_gradient(const Matrix& output_gradient, const Matrix& result,
                                   bool adds) const {
  if (precision_.quantizes()) {
    run(names_->input_gradient, mine(output_gradient),
        {{}, int8_weights(*engine_, *weight_, Direction::backward)[0], result, nullptr, adds});
  } else {
    run(names_->input_gradient, {mine(output_gradient), matrix_of(*weight_), result, nullptr, adds},
        shadows());
  }
}

void WeightMatmuls::add_weight_gradient(const Matrix& output_gradient, const Matrix& input) const {
  if (precision_.quantizes()) {
    add_weight_gradient(output_gradient, int8_input(*engine_, input)[0]);
    return;
  }
  const auto [sum, overwrite] = weight_->gradient_target();
  // An adapter's few features would leave most of a tile's columns idle, but can fill its rows.
  constexpr int64_t few = 48;
  if (input.columns <= few && sum.size(0) > 4 * few) {
    const at::Tensor turned = at::empty({input.columns, sum.size(0)}, at::kFloat);
    run(names_->weight_gradient, {transposed(input), mine(output_gradient), matrix_of(turned)},
        nullptr);
    overwrite ? sum.copy_(turned.t()) : sum.add_(turned.t());
    return;
  }
  run(names_->weight_gradient,
      {transposed(mine(output_gradient)), input, matrix_of(sum), nullptr, !overwrite}, nullptr);
}

void WeightMatmuls::add_weight_gradient(const Matrix& output_gradient,
                                        const Int8Matrix& input) const {
  const auto [sum, overwrite] = weight_->gradient_target();
  run(names_->weight_gradient, transposed(mine(output_gradient)),
      {{}, input, matrix_of(sum), nullptr, !overwrite});
}

Matrix WeightMatmuls::mine(const Matrix& outputs) const {
  return columns_of(outputs, first_output_, weight_->master().size(0));
}

Shadows* WeightMatmuls::shadows() const {
  if (weight_->is_held_once()) {
    return nullptr;
  }
  Shadows& shadows = copies_of(*weight_).shadows;
  shadows.set_version(weight_->version());
  return &shadows;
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
