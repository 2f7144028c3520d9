#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

void add_bias_gradient(Engine& engine, const at::Tensor& gradient, Parameter* bias) {
  at::Tensor partials = engine.column_sums.take(gradient);
  if (bias == nullptr || !bias->trainable()) {
    return;
  }
  if (!engine.has(Part::column_sums)) {
    bias->gradient().add_(flat(gradient).sum(0, false, at::kFloat));
    return;
  }
  if (!partials.defined()) {
    const Matrix matrix = matrix_of(gradient);
    partials = empty_floats({partial_rows(matrix.rows), matrix.columns}, gradient);
    engine.kernels.start_column_sums(matrix, floats_of(partials));
  }
  engine.kernels.finish_column_sums(
      {floats_of(partials), partials.size(0), partials.size(1), claim_gradient(bias)});
}

Tensors linear_backward(const std::vector<sdk::KeptProduct>& products, const at::Tensor& incoming) {
  const at::ScalarType dtype = incoming.scalar_type();
  Tensors passed;
  for (const auto& [weight, first_output, input, passes_on] : products) {
    const at::Tensor gradient = outputs_of(*weight, first_output, flat(incoming));
    if (input) {
      add_product(gradient.t(), flat(input()), weight->gradient_target());
    }
    passed.emplace_back();
    if (passes_on) {
      passed.back() = empty_with_width(incoming, weight->master().size(1), dtype);
      multiply(gradient, weights_in(dtype, *weight), {}, flat(passed.back()));
    }
  }
  return passed;
}

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  const int64_t outputs = op.weight->master().size(0);
  if (!engine.has(Part::products) || !is_activation(op.input) || !sdk::products_fit(op) ||
      !fits(op.bias, outputs)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  multiply(flat(op.input), weights_in(dtype, *op.weight).t(),
           op.bias != nullptr ? weights_in(dtype, *op.bias) : at::Tensor(), flat(output));
  for (const auto& [features, weight, first_output] : op.addends) {
    add_low_rank(flat(features), *weight, outputs_of(*weight, first_output, flat(output)));
  }
  const std::vector<sdk::LowRank> products = sdk::products_of(op);
  if (sdk::any_needs_backward(products) || sdk::needs_backward({}, {op.bias})) {
    sdk::attach_backward(
        sdk::inputs_of(products), {output},
        [&engine, kept = sdk::keep_products(op), bias = op.bias](const Tensors& gradients) {
          const at::Tensor incoming = dense(gradients[0]);
          add_bias_gradient(engine, incoming, bias);
          return linear_backward(kept, incoming);
        });
  }
  return output;
}

}  // namespace

void provide_linear(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear);
}

}  // namespace trainer::cuda
