// The linear layer, and the head with its loss. For x [BT, inputs] and W [outputs, inputs]:
//   y = x Wᵀ + b,  dx = dy W,  dW = dyᵀ x,  db = sum(dy)
#include <numeric>

#include <ATen/ops/scalar_tensor.h>

#include "../memory_pool.h"
#include "tensors.h"

namespace trainer::cpu {
namespace {

struct WeightCopies final : ComputeCopy {
  Shadows shadows;
};

struct MatmulNames {
  std::string_view forward;
  std::string_view input_gradient;
  std::string_view weight_gradient;
};

// The three matmuls of one weight, within an op's forward or backward pass. It is given all of the
// op's outputs and their gradients, of which a low-rank addend may have only some columns.
class WeightMatmuls {
 public:
  WeightMatmuls(Engine& engine, Parameter& weight, int64_t first_output, at::ScalarType dtype,
                const MatmulNames& names)
      : engine_(&engine),
        weight_(&weight),
        first_output_(first_output),
        names_(&names),
        values_(weight.master().scalar_type() == at::kFloat ? weight.master()
                                                            : weight.master().to(dtype)) {}

  void forward(const Matrix& input, const float* bias, const Matrix& output, bool adds) {
    run(names_->forward, {input, transposed(matrix_of(values_)), mine(output), bias, adds},
        shadows());
  }

  void input_gradient(const Matrix& output_gradient, const Matrix& result) {
    run(names_->input_gradient, {mine(output_gradient), matrix_of(values_), result}, shadows());
  }

  void add_weight_gradient(const Matrix& output_gradient, const Matrix& input) const {
    const GradientSum sum = claim_gradient(weight_);
    Matrix result = matrix_of(values_);
    result.values.data = sum.data;
    run(names_->weight_gradient,
        {transposed(mine(output_gradient)), input, result, nullptr, sum.accumulate}, nullptr);
  }

 private:
  Matrix mine(Matrix outputs) const {
    outputs.columns = values_.size(0);
    return advanced(outputs, first_output_);
  }

  Shadows* shadows() {
    if (values_.scalar_type() != at::kFloat) {
      return nullptr;
    }
    std::unique_ptr<ComputeCopy>& slot =
        weight_->is_held_once() ? passing_copy_ : weight_->compute_copy();
    if (!slot) {
      slot = std::make_unique<WeightCopies>();
    }
    Shadows& shadows = static_cast<WeightCopies&>(*slot).shadows;
    shadows.set_version(weight_->version());
    return &shadows;
  }

  void run(std::string_view name, const Matmul& matmul, Shadows* shadows) const {
    const double flops = 2.0 * products_in(matmul);
    engine_->times.measure(name, flops, [&] { engine_->matmuls.multiply(matmul, shadows); });
  }

  Engine* engine_;
  Parameter* weight_;
  int64_t first_output_;
  const MatmulNames* names_;
  at::Tensor values_;
  std::unique_ptr<ComputeCopy> passing_copy_;
};

constexpr MatmulNames linear_names{"linear", "linear input gradient", "linear weight gradient"};
constexpr MatmulNames head_names{"head", "head input gradient", "head weight gradient"};
constexpr MatmulNames addend_names{"addend", "addend input gradient", "addend weight gradient"};

Tensors linear_backward(Engine& engine, const std::vector<sdk::KeptProduct>& products,
                        Parameter* bias, const at::Tensor& incoming) {
  const Matrix gradient = matrix_of(incoming);
  if (const GradientSum sum = claim_gradient(bias); sum.data != nullptr) {
    engine.times.measure("bias gradient", [&] { engine.kernels.sum_columns(gradient, sum); });
  }
  // The input's gradient comes last, so that the next op finds it in the cache.
  Tensors passed(products.size());
  for (size_t index = products.size(); index-- > 0;) {
    const auto& [weight, first_output, input, passes_on] = products[index];
    WeightMatmuls its(engine, *weight, first_output, incoming.scalar_type(),
                      index == 0 ? linear_names : addend_names);
    if (input) {
      its.add_weight_gradient(gradient, matrix_of(input()));
    }
    if (passes_on) {
      passed[index] = empty_with_width(incoming, weight->master().size(1), incoming.scalar_type());
      its.input_gradient(gradient, matrix_of(passed[index]));
    }
  }
  return passed;
}

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  const int64_t outputs = op.weight->master().size(0);
  if (!is_activation(op.input) || !sdk::products_fit(op) || !fits(op.bias, outputs)) {
    return std::nullopt;
  }
  const at::ScalarType dtype = op.input.scalar_type();
  at::Tensor output = empty_with_width(op.input, outputs, dtype);
  WeightMatmuls(engine, *op.weight, 0, dtype, linear_names)
      .forward(matrix_of(op.input), floats_of(op.bias), matrix_of(output), false);
  for (const auto& [features, weight, first_output] : op.addends) {
    WeightMatmuls(engine, *weight, first_output, dtype, addend_names)
        .forward(matrix_of(features), nullptr, matrix_of(output), true);
  }
  const std::vector<sdk::LowRank> products = sdk::products_of(op);
  if (sdk::any_needs_backward(products) || sdk::needs_backward({}, {op.bias})) {
    sdk::attach_backward(
        sdk::inputs_of(products), {output},
        [&engine, kept = sdk::keep_products(op), bias = op.bias](const Tensors& gradients) {
          return linear_backward(engine, kept, bias, gradients[0].contiguous());
        });
  }
  return output;
}

// An odd number of cache lines, so that a column of logits spreads over all cache sets.
int64_t logits_row_step(int64_t vocabulary, int64_t element_bytes) {
  const int64_t line = 64 / element_bytes;
  return (((vocabulary + line - 1) / line) | 1) * line;
}

at::Tensor total_of(const std::vector<float>& values) {
  return at::scalar_tensor(static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0)),
                           at::kFloat);
}

std::optional<sdk::LinearCrossEntropy::Result> linear_cross_entropy(
    Engine& engine, const sdk::LinearCrossEntropy& op) {
  const std::vector<sdk::LowRank> products = sdk::products_of(op);
  const bool differentiates = sdk::any_needs_backward(products);
  if (!is_activation(op.input) || !sdk::products_fit(op) || !fits(op, differentiates)) {
    return std::nullopt;
  }
  const int64_t vocabulary = op.weight->master().size(0);
  require_below(op.targets, vocabulary, "target");

  std::vector<WeightMatmuls> weights;
  weights.reserve(products.size());
  for (const sdk::LowRank& product : products) {
    weights.emplace_back(engine, *product.weight, product.first_output, op.input.scalar_type(),
                         weights.empty() ? head_names : addend_names);
  }
  const Matrix input = matrix_of(op.input);
  const int64_t chunk = tokens_per_chunk(input.rows, vocabulary);
  const int64_t step = logits_row_step(vocabulary, op.input.element_size());
  const Buffer memory(chunk * step * op.input.element_size());
  const Tensors input_gradients = sdk::empty_input_gradients(products);
  std::vector<float> losses(input.rows);
  std::vector<float> correct(op.count_correct ? input.rows : 0);
  for (int64_t first = 0; first < input.rows; first += chunk) {
    const int64_t count = std::min(chunk, input.rows - first);
    const Matrix logits{{memory.as<void>(), input.values.type}, count, vocabulary, step};
    const auto part = [&](const at::Tensor& all) { return rows_of(matrix_of(all), first, count); };
    for (size_t index = 0; index < products.size(); ++index) {
      weights[index].forward(part(products[index].features), nullptr, logits, index > 0);
    }
    engine.times.measure("cross-entropy", [&] {
      engine.kernels.cross_entropy(
          {.logits = logits,
           .targets = op.targets.const_data_ptr<int64_t>() + first,
           .weights = floats_of(op.target_weights) + first,
           .losses = &losses[first],
           .correct = op.count_correct ? &correct[first] : nullptr,
           .loss_gradient = differentiates ? floats_of(op.loss_gradient) : nullptr,
           .softcap = static_cast<float>(op.softcap)});
    });
    for (size_t index = 0; index < products.size(); ++index) {
      if (differentiates && products[index].weight->trainable()) {
        weights[index].add_weight_gradient(logits, part(products[index].features));
      }
      if (input_gradients[index].defined()) {
        weights[index].input_gradient(logits, part(input_gradients[index]));
      }
    }
  }

  sdk::LinearCrossEntropy::Result sums{total_of(losses),
                                       op.count_correct ? total_of(correct) : at::Tensor()};
  if (differentiates) {
    sdk::attach_promised_gradients(op, sums.loss, input_gradients);
  }
  return sums;
}

}  // namespace

// Every chunk reads the weight twice and rewrites its gradient, which takes several hundred tokens
// to pay for. A small vocabulary can have more.
int64_t tokens_per_chunk(int64_t tokens, int64_t vocabulary) {
  constexpr int64_t least_tokens = 512;
  constexpr int64_t least_logits = int64_t{1} << 23U;
  const int64_t most = std::max(least_tokens, least_logits / vocabulary);
  const int64_t chunks = (tokens + most - 1) / most;
  return (tokens + chunks - 1) / chunks;
}

void provide_linear_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear);
  provide(ops, engine, linear_cross_entropy, {sdk::softcap_feature});
}

}  // namespace trainer::cpu
