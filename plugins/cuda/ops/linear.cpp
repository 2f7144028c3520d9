// y = x Wᵀ + b,  dx = dy W,  dW = dyᵀ x,  db = sum(dy). An adapter adds f Bᵀ to some columns of y,
// where f = scale x Aᵀ, and in the backward pass adds to dx by a matmul that accumulates.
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

/// `fp8`, if there is one, has the first product.
Tensors products_backward(const Engine& engine, const std::vector<sdk::KeptProduct>& products,
                          const std::optional<Fp8Linear>& fp8, const at::Tensor& incoming) {
  const at::ScalarType dtype = incoming.scalar_type();
  Tensors passed;
  for (const auto& [weight, first_output, input, passes_on] : products) {
    const at::Tensor gradient = outputs_of(*weight, first_output, flat(incoming));
    passed.push_back(passes_on ? empty_with_width(incoming, weight->columns(), dtype)
                               : at::Tensor());
    if (fp8 && passed.size() == 1) {
      fp8->backward(gradient, input, passes_on ? flat(passed.back()) : at::Tensor());
      continue;
    }
    if (input) {
      add_product(engine, gradient.t(), flat(input()), weight->gradient_target());
    }
    if (passes_on) {
      multiply(engine, {gradient, weights_in(engine, dtype, *weight), flat(passed.back())});
    }
  }
  return passed;
}

at::Tensor features_of(const sdk::Adapters::Up& up, const at::Tensor& all) {
  return all.narrow(1, up.first_feature, up.weight->master().size(1));
}

/// Adds to `passed`, the gradient of the layer's input, if that is defined.
void adapters_backward(const Engine& engine, const sdk::KeptAdapters& kept,
                       const at::Tensor& incoming, const at::Tensor& passed) {
  const auto& [adapters, features, input] = kept;
  const at::ScalarType dtype = incoming.scalar_type();
  const at::Tensor of_features = empty_like(features);
  for (const sdk::Adapters::Up& up : adapters.ups) {
    const at::Tensor gradient = outputs_of(*up.weight, up.first_output, incoming);
    if (up.weight->trainable()) {
      add_product(engine, gradient.t(), features_of(up, features), up.weight->gradient_target());
    }
    multiply(engine, {.left = gradient,
                      .right = weights_in(engine, dtype, *up.weight),
                      .result = features_of(up, of_features),
                      .scale = adapters.scale});
  }
  if (input) {
    add_product(engine, of_features.t(), flat(input()), adapters.down->gradient_target());
  }
  if (passed.defined()) {
    multiply(engine, {of_features, weights_in(engine, dtype, *adapters.down), flat(passed),
                      /*accumulates=*/true});
  }
}

sdk::KeptAdapters add_adapters(const Engine& engine, const sdk::Linear& op,
                               const sdk::Adapters& adapters, const at::Tensor& output) {
  const at::Tensor input = flat(op.input);
  sdk::KeptAdapters kept = sdk::keep_adapters(op, adapters);
  multiply(engine, {.left = input,
                    .right = weights_in(engine, input.scalar_type(), *adapters.down).t(),
                    .result = kept.features,
                    .scale = adapters.scale});
  for (const sdk::Adapters::Up& up : adapters.ups) {
    add_low_rank(engine, features_of(up, kept.features), *up.weight,
                 outputs_of(*up.weight, up.first_output, output));
  }
  return kept;
}

/// Only a tuned matmul can take the activation in, and only if nothing is added afterwards.
bool activates_too(const Engine& engine, const sdk::Linear& op) {
  return engine.tuner != nullptr && engine.has(Part::activation) &&
         op.next_activation == sdk::ActivationKind::gelu_tanh && op.addends.empty() &&
         op.adapters.empty();
}

void multiply_in_full(Engine& engine, const sdk::Linear& op, const at::Tensor& bias,
                      const at::Tensor& output) {
  const at::Tensor activated = activates_too(engine, op) ? empty_like(output) : at::Tensor();
  multiply(engine, {.left = flat(op.input),
                    .right = weights_in(engine, output.scalar_type(), *op.weight).t(),
                    .result = flat(output),
                    .bias = bias,
                    .activated = activated.defined() ? flat(activated) : activated});
  if (activated.defined()) {
    engine.gelu.make(output, activated);
  }
}

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  const int64_t outputs = op.weight->master().size(0);
  if (!engine.has(Part::products) || !is_activation(op.input) || !sdk::products_fit(op) ||
      !fits(op.bias, outputs) || !sdk::adapters_fit(op)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  const at::Tensor bias = op.bias != nullptr ? weights_in(engine, dtype, *op.bias) : at::Tensor();
  const MatmulPrecision precision = precision_for(engine, op);
  // An input in fp8 takes half the memory until the backward pass.
  const bool keeps_fp8_input =
      precision.quantizes() && !op.remake_input && sdk::needs_backward({}, {op.weight});
  std::optional<Fp8Linear> fp8;
  if (precision.quantizes()) {
    fp8.emplace(engine, op, keeps_fp8_input);
  }
  if (fp8 && precision.quantizes_forward()) {
    fp8->forward(bias, flat(output));
  } else {
    multiply_in_full(engine, op, bias, output);
  }
  for (const auto& [features, weight, first_output] : op.addends) {
    add_low_rank(engine, flat(features), *weight, outputs_of(*weight, first_output, flat(output)));
  }
  std::vector<sdk::KeptAdapters> adapters;
  adapters.reserve(op.adapters.size());
  for (const sdk::Adapters& some : op.adapters) {
    adapters.push_back(add_adapters(engine, op, some, flat(output)));
  }

  if (sdk::needs_backward(op)) {
    std::vector<sdk::KeptProduct> kept = sdk::keep_products(op);
    if (keeps_fp8_input) {
      kept.front().input = {};
    }
    sdk::attach_backward(sdk::inputs_of(sdk::products_of(op)), {output},
                         [&engine, kept, fp8, adapters, bias = op.bias](const Tensors& gradients) {
                           const at::Tensor incoming = dense(gradients[0]);
                           add_bias_gradient(engine, incoming, bias);
                           Tensors passed = products_backward(engine, kept, fp8, incoming);
                           for (const sdk::KeptAdapters& some : adapters) {
                             adapters_backward(engine, some, flat(incoming), passed.front());
                           }
                           return passed;
                         });
  }
  return output;
}

}  // namespace

void provide_linear(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear,
          {sdk::Linear::adapters_feature, sdk::fp8_feature, sdk::packed_weight_feature,
           sdk::narrow_master_feature});
}

}  // namespace trainer::cuda
