// The linear layer, and the head with its loss.
#include <numeric>

#include <ATen/ops/scalar_tensor.h>

#include "../memory_pool.h"
#include "tensors.h"

namespace trainer::cpu {
namespace {

struct WeightCopies final : ComputeCopy {
  Shadows shadows;
};

// The three products of a weight [outputs, inputs].
class WeightProducts {
 public:
  struct Names {
    std::string_view forward;
    std::string_view input_gradient;
    std::string_view weight_gradient;
  };

  WeightProducts(Engine& engine, Parameter& weight, const Names& names)
      : engine_(&engine), weight_(&weight), names_(&names) {}

  void forward(const Matrix& input, const float* bias, const Matrix& output) const {
    run(names_->forward, {input, transposed(master()), output, bias}, shadows());
  }

  void input_gradient(const Matrix& output_gradient, const Matrix& result) const {
    run(names_->input_gradient, {output_gradient, master(), result}, shadows());
  }

  void add_weight_gradient(const Matrix& output_gradient, const Matrix& input) const {
    const GradientSum sum = claim_gradient(weight_);
    Matrix result = master();
    result.values.data = sum.data;
    run(names_->weight_gradient,
        {transposed(output_gradient), input, result, nullptr, sum.accumulate}, nullptr);
  }

 private:
  Matrix master() const { return matrix_of(weight_->master()); }

  Shadows* shadows() const {
    std::unique_ptr<ComputeCopy>& slot = weight_->compute_copy();
    if (!slot) {
      slot = std::make_unique<WeightCopies>();
    }
    Shadows& shadows = static_cast<WeightCopies&>(*slot).shadows;
    shadows.set_version(weight_->version());
    return &shadows;
  }

  void run(std::string_view name, const Product& product, Shadows* shadows) const {
    const double flops = 2.0 * product.result.rows * product.result.columns * product.left.columns;
    engine_->times.measure(name, flops, [&] { engine_->products.multiply(product, shadows); });
  }

  Engine* engine_;
  Parameter* weight_;
  const Names* names_;
};

bool can_multiply(const at::Tensor& input, const Parameter& weight) {
  return is_activation(input) && fits(&weight, {weight.master().size(0), input.size(-1)});
}

std::optional<at::Tensor> linear(Engine& engine, const sdk::Linear& op) {
  static constexpr WeightProducts::Names names{"linear", "linear input gradient",
                                               "linear weight gradient"};
  const int64_t outputs = op.weight->master().size(0);
  if (!can_multiply(op.input, *op.weight) || !fits(op.bias, outputs)) {
    return std::nullopt;
  }
  const WeightProducts products(engine, *op.weight, names);
  at::Tensor output = empty_with_width(op.input, outputs, op.input.scalar_type());
  products.forward(matrix_of(op.input), floats_of(op.bias), matrix_of(output));
  if (!sdk::needs_backward({op.input}, {op.weight, op.bias})) {
    return output;
  }

  const bool trains = op.weight->trainable();
  sdk::attach_backward(
      {op.input}, {output},
      [&engine, products, trains, bias = op.bias, remake = op.remake_input,
       input = trains && !op.remake_input ? Kept(op.input) : Kept(),
       inputs = op.input.requires_grad() ? op.input.size(-1) : 0](const Tensors& gradients) {
        const at::Tensor incoming = gradients[0].contiguous();
        const Matrix gradient = matrix_of(incoming);
        if (const GradientSum sum = claim_gradient(bias); sum.data != nullptr) {
          engine.times.measure("bias gradient", [&] { engine.kernels.sum_columns(gradient, sum); });
        }
        if (trains) {
          products.add_weight_gradient(gradient, matrix_of(remake ? remake() : input.get()));
        }
        // Last, so that the next op finds it in the cache.
        at::Tensor passed;
        if (inputs > 0) {
          passed = empty_with_width(incoming, inputs, incoming.scalar_type());
          products.input_gradient(gradient, matrix_of(passed));
        }
        return Tensors{passed};
      });
  return output;
}

Matrix rows_of(Matrix matrix, int64_t first, int64_t count) {
  const int64_t element = matrix.values.type == Type::f32 ? 4 : 2;
  matrix.values.data = static_cast<char*>(matrix.values.data) + (first * matrix.row_step * element);
  matrix.rows = count;
  return matrix;
}

// Every chunk reads the weight twice and rewrites its gradient, which takes several hundred tokens
// to pay for. A small vocabulary can have more.
int64_t tokens_per_chunk(int64_t tokens, int64_t vocabulary) {
  constexpr int64_t least_tokens = 512;
  constexpr int64_t least_logits = int64_t{1} << 23U;
  const int64_t most = std::max(least_tokens, least_logits / vocabulary);
  const int64_t chunks = (tokens + most - 1) / most;
  return (tokens + chunks - 1) / chunks;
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
  static constexpr WeightProducts::Names names{"head", "head input gradient",
                                               "head weight gradient"};
  const bool differentiates = sdk::needs_backward({op.input}, {op.weight});
  if (!can_multiply(op.input, *op.weight) || !fits(op, differentiates)) {
    return std::nullopt;
  }
  const int64_t vocabulary = op.weight->master().size(0);
  require_below(op.targets, vocabulary, "target");

  const WeightProducts products(engine, *op.weight, names);
  const Matrix input = matrix_of(op.input);
  const int64_t chunk = tokens_per_chunk(input.rows, vocabulary);
  const int64_t step = logits_row_step(vocabulary, op.input.element_size());
  const Buffer memory(chunk * step * op.input.element_size());
  const at::Tensor input_gradient =
      differentiates && op.input.requires_grad() ? empty_like(op.input) : at::Tensor();
  std::vector<float> losses(input.rows);
  std::vector<float> correct(op.count_correct ? input.rows : 0);
  for (int64_t first = 0; first < input.rows; first += chunk) {
    const int64_t count = std::min(chunk, input.rows - first);
    const Matrix logits{{memory.as<void>(), input.values.type}, count, vocabulary, step};
    products.forward(rows_of(input, first, count), nullptr, logits);
    engine.times.measure("cross-entropy", [&] {
      engine.kernels.cross_entropy(
          {.logits = logits,
           .targets = op.targets.const_data_ptr<int64_t>() + first,
           .weights = floats_of(op.target_weights) + first,
           .losses = &losses[first],
           .correct = op.count_correct ? &correct[first] : nullptr,
           .loss_gradient = differentiates ? floats_of(op.loss_gradient) : nullptr});
    });
    if (differentiates && op.weight->trainable()) {
      products.add_weight_gradient(logits, rows_of(input, first, count));
    }
    if (input_gradient.defined()) {
      products.input_gradient(logits, rows_of(matrix_of(input_gradient), first, count));
    }
  }

  sdk::LinearCrossEntropy::Result sums{total_of(losses),
                                       op.count_correct ? total_of(correct) : at::Tensor()};
  if (differentiates) {
    sdk::attach_promised_gradient(op, sums.loss, input_gradient);
  }
  return sums;
}

}  // namespace

void provide_linear_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear);
  provide(ops, engine, linear_cross_entropy);
}

}  // namespace trainer::cpu
