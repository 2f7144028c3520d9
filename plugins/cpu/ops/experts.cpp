// The ops of a mixture of experts. Each expert has the three matmuls of a linear layer on its own
// rows, and those of all the experts run as one batch.
#include <span>
#include <utility>

#include <trainer/sdk/ops/experts.h>

#include "weight_matmuls.h"

namespace trainer::cpu {
namespace {

std::span<const int32_t> ends_of(const sdk::Routes& routes) {
  return {routes.ends.const_data_ptr<int32_t>(), static_cast<size_t>(routes.ends.numel())};
}

bool routes_fit(const sdk::Routes& routes) {
  if (!is_dense(routes.rows, at::kLong) || routes.rows.dim() != 2 ||
      !is_dense(routes.ends, at::kInt)) {
    return false;
  }
  require_below(routes.rows, routes.rows.numel(), "the row");
  const std::span ends = ends_of(routes);
  return ends.front() >= 0 && std::ranges::is_sorted(ends) && ends.back() <= routes.rows.numel();
}

RoutesCall routes_call(const sdk::Routes& routes, int64_t width, const at::Tensor& gates = {}) {
  return {routes.rows.size(0), routes.rows.size(1), width, routes.rows.const_data_ptr<int64_t>(),
          floats_of(gates)};
}

at::Tensor spread_tokens(Engine& engine, const sdk::Routes& routes, const at::Tensor& tokens,
                         const at::Tensor& gates = {}) {
  at::Tensor rows = at::empty({routes.rows.numel(), tokens.size(1)}, tokens.options());
  engine.times.measure("tokens to experts", [&] {
    engine.kernels.spread(routes_call(routes, tokens.size(1), gates), values_of(tokens),
                          values_of(rows));
  });
  return rows;
}

at::Tensor combine_rows(Engine& engine, const sdk::Routes& routes, const at::Tensor& rows,
                        const at::Tensor& gates = {}) {
  at::Tensor tokens = at::empty({routes.rows.size(0), rows.size(1)}, rows.options());
  engine.times.measure("tokens from experts", [&] {
    engine.kernels.combine(routes_call(routes, rows.size(1), gates), values_of(rows),
                           values_of(tokens));
  });
  return tokens;
}

/// The matmuls of one GroupedLinear, in its forward or its backward pass.
class ExpertMatmuls {
 public:
  ExpertMatmuls(Engine& engine, const sdk::Routes& routes, std::span<Parameter* const> weights,
                const MatmulPrecision& precision)
      : engine_(&engine), ends_(ends_of(routes)), weights_(weights), precision_(precision) {
    for (size_t expert = 0; expert < ends_.size(); ++expert) {
      (ends_[expert] > first_row(expert) ? busy_ : idle_).push_back(expert);
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor output = new_rows(input, first_output(weights_.size()));
    const Factor left = factor_of(rows_of_each(matrix_of(input)), precision_.quantizes_forward());
    for (size_t index = 0; index < weights_.size(); ++index) {
      add_weight_matmuls(left, index, Direction::forward, outputs_of(output, index), false);
    }
    run("experts");
    return output;
  }

  at::Tensor input_gradient(const at::Tensor& incoming) {
    at::Tensor passed = new_rows(incoming, weights_.front()->columns());
    for (size_t index = 0; index < weights_.size(); ++index) {
      const Factor left =
          factor_of(rows_of_each(outputs_of(incoming, index)), precision_.quantizes());
      add_weight_matmuls(left, index, Direction::backward, matrix_of(passed), index > 0);
      run("experts' input gradient");
    }
    return passed;
  }

  void add_weight_gradients(const at::Tensor& incoming, const at::Tensor& input) {
    const bool in_int8 = precision_.quantizes();
    const Factor right = factor_of(columns_of_each(matrix_of(input)), in_int8, Operand::right);
    for (size_t index = 0; index < weights_.size(); ++index) {
      if (!weights_[index]->trainable()) {
        continue;
      }
      const auto [sum, overwrite] = weights_[index]->gradient_target();
      const int64_t outputs = weights_[index]->master().size(1);
      const Factor left = factor_of(columns_of_each(outputs_of(incoming, index)), in_int8);
      for (const size_t expert : busy_) {
        const Matrix result =
            rows_of(matrix_of(sum), static_cast<int64_t>(expert) * outputs, outputs);
        if (in_int8) {
          int8_batch_.push_back(
              {left.int8[expert], right.int8[expert], result, nullptr, !overwrite});
        } else {
          batch_.push_back(
              {left.full[expert], transposed(right.full[expert]), result, nullptr, !overwrite});
        }
      }
      run("experts' weight gradient");
      for (size_t place = 0; place < idle_.size() && overwrite; ++place) {
        sum[static_cast<int64_t>(idle_[place])].zero_();
      }
    }
  }

 private:
  /// An operand of each expert's matmul. `int8` is empty in full precision.
  struct Factor {
    std::vector<Matrix> full;
    Int8Operands int8;
  };

  int64_t first_row(size_t expert) const { return expert > 0 ? ends_[expert - 1] : 0; }

  int64_t first_output(size_t index) const {
    int64_t outputs = 0;
    for (const Parameter* weight : weights_.first(index)) {
      outputs += weight->master().size(1);
    }
    return outputs;
  }

  /// No matmul writes the rows of no expert.
  at::Tensor new_rows(const at::Tensor& like, int64_t width) const {
    at::Tensor rows = empty_with_width(like, width, like.scalar_type());
    rows.slice(0, ends_.back()).zero_();
    return rows;
  }

  std::vector<Matrix> rows_of_each(const Matrix& all) const {
    std::vector<Matrix> parts;
    parts.reserve(ends_.size());
    for (size_t expert = 0; expert < ends_.size(); ++expert) {
      parts.push_back(rows_of(all, first_row(expert), ends_[expert] - first_row(expert)));
    }
    return parts;
  }

  /// The same, transposed.
  std::vector<Matrix> columns_of_each(const Matrix& all) const {
    std::vector<Matrix> parts = rows_of_each(all);
    std::ranges::transform(parts, parts.begin(), transposed);
    return parts;
  }

  Matrix outputs_of(const at::Tensor& all, size_t index) const {
    return columns_of(matrix_of(all), first_output(index), weights_[index]->master().size(1));
  }

  Factor factor_of(const std::vector<Matrix>& parts, bool in_int8,
                   Operand operand = Operand::left) const {
    return {parts, in_int8 ? quantize(*engine_, parts, operand) : Int8Operands()};
  }

  void add_weight_matmuls(const Factor& left, size_t index, Direction direction,
                          const Matrix& result, bool accumulate) {
    const std::vector<Matrix> results = rows_of_each(result);
    for (const size_t expert : busy_) {
      if (!left.int8.matrices.empty()) {
        int8_batch_.push_back({left.int8[expert],
                               int8_weights(*engine_, *weights_[index], direction)[expert],
                               results[expert], nullptr, accumulate});
        continue;
      }
      const int64_t outputs = weights_[index]->master().size(1);
      const Matrix weight =
          rows_of(matrix_of(*weights_[index]), static_cast<int64_t>(expert) * outputs, outputs);
      batch_.push_back({left.full[expert],
                        direction == Direction::forward ? transposed(weight) : weight,
                        results[expert], nullptr, accumulate});
    }
  }

  void run(std::string_view name) {
    if (!int8_batch_.empty()) {
      multiply_all(*engine_, name, std::exchange(int8_batch_, {}));
      return;
    }
    double flops = 0;
    for (const Matmul& matmul : batch_) {
      flops += 2.0 * products_in(matmul);
    }
    engine_->times.measure(name, flops, [&] { engine_->matmuls.multiply_all(batch_); });
    batch_.clear();
  }

  Engine* engine_;
  std::span<const int32_t> ends_;
  std::span<Parameter* const> weights_;
  MatmulPrecision precision_;
  /// The experts that have rows, and the others.
  std::vector<size_t> busy_;
  std::vector<size_t> idle_;
  std::vector<Matmul> batch_;
  std::vector<Int8Matmul> int8_batch_;
};

std::optional<at::Tensor> grouped_linear(Engine& engine, const sdk::GroupedLinear& op) {
  const sdk::Routes& routes = op.routes;
  const auto weight_fits = [&](const Parameter* weight) {
    return sdk::can_multiply(op.input, *weight, 3) &&
           weight->master().size(0) == routes.ends.numel();
  };
  if (!is_activation(op.input) || op.input.dim() != 2 || !routes_fit(routes) ||
      op.input.size(0) != (op.gathers ? routes.rows.size(0) : routes.rows.numel()) ||
      op.weights.empty() || !std::ranges::all_of(op.weights, weight_fits)) {
    return std::nullopt;
  }
  // The backward pass gathers the tokens again, since their rows take several times the memory.
  const auto rows_of_input = [&engine, routes, gathers = op.gathers](const at::Tensor& input) {
    return gathers ? spread_tokens(engine, routes, input) : input;
  };
  at::Tensor output =
      ExpertMatmuls(engine, routes, op.weights, op.precision).forward(rows_of_input(op.input));
  const bool passes_on = sdk::needs_backward({op.input}, {});
  const bool trains = std::ranges::any_of(
      op.weights, [](const Parameter* weight) { return sdk::needs_backward({}, {weight}); });
  if (passes_on || trains) {
    sdk::attach_backward(
        {op.input}, {output},
        [=, &engine, weights = op.weights, precision = op.precision, gathers = op.gathers,
         input = trains ? Kept(op.input) : Kept()](const Tensors& gradients) {
          const at::Tensor incoming = gradients[0].contiguous();
          ExpertMatmuls matmuls(engine, routes, weights, precision);
          if (trains) {
            matmuls.add_weight_gradients(incoming, rows_of_input(input.get()));
          }
          const at::Tensor passed = passes_on ? matmuls.input_gradient(incoming) : at::Tensor();
          return Tensors{passes_on && gathers ? combine_rows(engine, routes, passed) : passed};
        });
  }
  return output;
}

std::optional<at::Tensor> combine_experts(Engine& engine, const sdk::CombineExperts& op) {
  if (!is_activation(op.outputs) || op.outputs.dim() != 2 || !routes_fit(op.routes) ||
      op.outputs.size(0) != op.routes.rows.numel() ||
      !is_dense(op.gates, at::kFloat, op.routes.rows.sizes())) {
    return std::nullopt;
  }
  at::Tensor combined = combine_rows(engine, op.routes, op.outputs, op.gates);
  if (sdk::needs_backward({op.outputs, op.gates}, {})) {
    sdk::attach_backward(
        {op.outputs, op.gates}, {combined},
        [&engine, routes = op.routes, outputs = Kept(op.outputs),
         gates = Kept(op.gates)](const Tensors& gradients) {
          const at::Tensor incoming = gradients[0].contiguous();
          const at::Tensor of_gates = sdk::empty_like(gates.get());
          engine.times.measure("gates' gradient", [&] {
            engine.kernels.gate_gradients(routes_call(routes, incoming.size(1)),
                                          values_of(outputs.get()), values_of(incoming),
                                          floats_of(of_gates));
          });
          return Tensors{spread_tokens(engine, routes, incoming, gates.get()), of_gates};
        });
  }
  return combined;
}

}  // namespace

void provide_experts(OpTable& ops, Engine& engine) {
  provide(ops, engine, grouped_linear, with_any_weights());
  provide(ops, engine, combine_experts);
}

}  // namespace trainer::cpu
