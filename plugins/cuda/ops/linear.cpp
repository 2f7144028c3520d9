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

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  const int64_t outputs = op.weight->master().size(0);
  if (!engine.has(Part::products) || !is_activation(op.input) ||
      !fits(op.weight, {outputs, op.input.size(-1)}) || !fits(op.bias, outputs)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  multiply(flat(op.input), weights_in(dtype, *op.weight).t(),
           op.bias != nullptr ? weights_in(dtype, *op.bias) : at::Tensor(), flat(output));
  if (!sdk::needs_backward({op.input}, {op.weight, op.bias})) {
    return output;
  }

  sdk::attach_backward(
      {op.input}, {output},
      [&engine, dtype, weight = op.weight, bias = op.bias, remake = op.remake_input,
       input = op.weight->trainable() && !op.remake_input ? Kept(op.input) : Kept(),
       passes_on = op.input.requires_grad()](const Tensors& gradients) {
        const at::Tensor incoming = dense(gradients[0]);
        add_bias_gradient(engine, incoming, bias);
        if (weight->trainable()) {
          add_product(flat(incoming).t(), flat(remake ? remake() : input.get()),
                      weight->gradient_target());
        }
        at::Tensor passed;
        if (passes_on) {
          passed = empty_with_width(incoming, weight->master().size(1), dtype);
          multiply(flat(incoming), weights_in(dtype, *weight), {}, flat(passed));
        }
        return Tensors{passed};
      });
  return output;
}

}  // namespace

void provide_linear(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear);
}

}  // namespace trainer::cuda
