// The linear layer, with its bias and its low-rank addends.
#include "weight_matmuls.h"

namespace trainer::cpu {
namespace {

constexpr MatmulNames linear_names{"linear", "linear input gradient", "linear weight gradient"};

// What a linear layer's backward pass needs.
struct LinearRecord {
  Engine* engine;
  std::vector<sdk::KeptProduct> products;
  Parameter* bias;
  MatmulPrecision precision;
  /// If not null, it stands for the first product's input.
  std::shared_ptr<const Int8Operands> quantized_input;

  Tensors operator()(const Tensors& gradients) const {
    const at::Tensor incoming = gradients[0].contiguous();
    const Matrix gradient = matrix_of(incoming);
    if (const GradientSum sum = claim_gradient(bias); sum.data != nullptr) {
      engine->times.measure("bias gradient", [&] { engine->kernels.sum_columns(gradient, sum); });
    }
    // The input's gradient comes last, so that the next op finds it in the cache.
    Tensors passed(products.size());
    for (size_t index = products.size(); index-- > 0;) {
      const auto& [weight, first_output, input, passes_on] = products[index];
      const WeightMatmuls its(*engine, *weight, first_output,
                              index == 0 ? linear_names : addend_names,
                              index == 0 ? precision : MatmulPrecision());
      if (index == 0 && quantized_input) {
        its.add_weight_gradient(gradient, (*quantized_input)[0]);
      } else if (input) {
        its.add_weight_gradient(gradient, matrix_of(input()));
      }
      if (passes_on) {
        passed[index] = empty_with_width(incoming, weight->columns(), incoming.scalar_type());
        its.input_gradient(gradient, matrix_of(passed[index]));
      }
    }
    return passed;
  }
};

LinearRecord record_of(Engine& engine, const sdk::Linear& op) {
  LinearRecord record{&engine, sdk::keep_products(op), op.bias, op.precision};
  // The input is still in the cache, and in int8 takes less memory until the backward pass.
  if (op.precision.quantizes() && op.weight->trainable() && !op.remake_input) {
    record.quantized_input =
        std::make_shared<Int8Operands>(int8_input(engine, matrix_of(op.input)));
    record.products.front().input = {};
  }
  return record;
}

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  const int64_t outputs = op.weight->master().size(0);
  if (!is_activation(op.input) || !sdk::products_fit(op) || !fits(op.bias, outputs)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  const std::vector<sdk::LowRank> products = sdk::products_of(op);
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  if (sdk::any_needs_backward(products) || sdk::needs_backward({}, {op.bias})) {
    sdk::attach_backward(sdk::inputs_of(products), {output}, record_of(engine, op));
  }
  WeightMatmuls(engine, *op.weight, 0, linear_names, op.precision)
      .forward(matrix_of(op.input), floats_of(op.bias), matrix_of(output), false);
  for (const auto& [features, weight, first_output] : op.addends) {
    WeightMatmuls(engine, *weight, first_output, addend_names)
        .forward(matrix_of(features), nullptr, matrix_of(output), true);
  }
  return output;
}

}  // namespace

void provide_linear(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear, with_any_weights());
}

}  // namespace trainer::cpu
