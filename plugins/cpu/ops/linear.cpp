// The linear layer, with its bias, its low-rank addends and its adapters.
#include "weight_matmuls.h"

namespace trainer::cpu {
namespace {

constexpr MatmulNames linear_names{"linear", "linear input gradient", "linear weight gradient"};

constexpr MatmulNames down_names{"adapter", "adapter input gradient", "adapter weight gradient"};

Matrix features_of(const sdk::Adapters::Up& up, const at::Tensor& all) {
  return columns_of(matrix_of(all), up.first_feature, up.weight->master().size(1));
}

void add_adapters(Engine& engine, const sdk::KeptAdapters& kept, const Matrix& input,
                  const Matrix& output) {
  const auto& [adapters, features, unused] = kept;
  WeightMatmuls(engine, *adapters.down, 0, down_names)
      .forward(input, nullptr, matrix_of(features), false);
  features.mul_(adapters.scale);
  for (const sdk::Adapters::Up& up : adapters.ups) {
    WeightMatmuls(engine, *up.weight, up.first_output, addend_names)
        .forward(features_of(up, features), nullptr, output, true);
  }
}

/// Returns the gradient of the product of the input and `down`.
at::Tensor adapters_backward(Engine& engine, const sdk::KeptAdapters& kept,
                             const Matrix& gradient) {
  const auto& [adapters, features, input] = kept;
  at::Tensor of_features = empty_like(features);
  for (const sdk::Adapters::Up& up : adapters.ups) {
    const WeightMatmuls its(engine, *up.weight, up.first_output, addend_names);
    if (up.weight->trainable()) {
      its.add_weight_gradient(gradient, features_of(up, features));
    }
    its.input_gradient(gradient, features_of(up, of_features));
  }
  of_features.mul_(adapters.scale);
  if (input) {
    WeightMatmuls(engine, *adapters.down, 0, down_names)
        .add_weight_gradient(matrix_of(of_features), matrix_of(input()));
  }
  return of_features;
}

// What a linear layer's backward pass needs.
struct LinearRecord {
  Engine* engine;
  std::vector<sdk::KeptProduct> products;
  Parameter* bias;
  MatmulPrecision precision;
  /// If not null, it stands for the first product's input.
  std::shared_ptr<const Int8Operands> quantized_input;
  std::vector<sdk::KeptAdapters> adapters;

  Tensors operator()(const Tensors& gradients) const {
    const at::Tensor incoming = gradients[0].contiguous();
    const Matrix gradient = matrix_of(incoming);
    if (const GradientSum sum = claim_gradient(bias); sum.data != nullptr) {
      engine->times.measure("bias gradient", [&] { engine->kernels.sum_columns(gradient, sum); });
    }
    Tensors of_features;
    for (const sdk::KeptAdapters& some : adapters) {
      of_features.push_back(adapters_backward(*engine, some, gradient));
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
    for (size_t index = 0; index < adapters.size() && passed[0].defined(); ++index) {
      WeightMatmuls(*engine, *adapters[index].adapters.down, 0, down_names)
          .input_gradient(matrix_of(of_features[index]), matrix_of(passed[0]), /*adds=*/true);
    }
    return passed;
  }
};

LinearRecord record_of(Engine& engine, const sdk::Linear& op,
                       const std::vector<sdk::KeptAdapters>& adapters) {
  LinearRecord record{&engine, sdk::keep_products(op), op.bias, op.precision, {}, adapters};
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
  if (!is_activation(op.input) || !sdk::products_fit(op) || !fits(op.bias, outputs) ||
      !sdk::adapters_fit(op)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  std::vector<sdk::KeptAdapters> adapters;
  adapters.reserve(op.adapters.size());
  for (const sdk::Adapters& some : op.adapters) {
    adapters.push_back(sdk::keep_adapters(op, some));
  }
  if (sdk::needs_backward(op)) {
    sdk::attach_backward(sdk::inputs_of(sdk::products_of(op)), {output},
                         record_of(engine, op, adapters));
  }
  WeightMatmuls(engine, *op.weight, 0, linear_names, op.precision)
      .forward(matrix_of(op.input), floats_of(op.bias), matrix_of(output), false);
  for (const auto& [features, weight, first_output] : op.addends) {
    WeightMatmuls(engine, *weight, first_output, addend_names)
        .forward(matrix_of(features), nullptr, matrix_of(output), true);
  }
  for (const sdk::KeptAdapters& some : adapters) {
    add_adapters(engine, some, matrix_of(op.input), matrix_of(output));
  }
  return output;
}

}  // namespace

void provide_linear(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear, with_any_weights({sdk::Linear::adapters_feature}));
}

}  // namespace trainer::cpu
