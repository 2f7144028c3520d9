// The ops of a mixture of experts. Each expert has the three matmuls of a linear layer on its own
// rows, and those of all the experts run as one batch.
#include <cstring>
#include <span>
#include <utility>

#include <trainer/sdk/ops/experts.h>

#include "tensors.h"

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
  ExpertMatmuls(Engine& engine, const sdk::Routes& routes, std::span<Parameter* const> weights)
      : engine_(&engine), ends_(ends_of(routes)), weights_(weights) {}

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor output = new_rows(input, first_output(weights_.size()));
    for (size_t expert = 0; expert < ends_.size(); ++expert) {
      for (size_t index = 0; index < weights_.size() && has_rows(expert); ++index) {
        batch_.push_back({its_rows(input, expert), transposed(weight_of(index, expert, input)),
                          its_outputs(output, index, expert)});
      }
    }
    run("experts");
    return output;
  }

  at::Tensor input_gradient(const at::Tensor& incoming) {
    at::Tensor passed = new_rows(incoming, weights_.front()->master().size(2));
    for (size_t index = 0; index < weights_.size(); ++index) {
      for (size_t expert = 0; expert < ends_.size(); ++expert) {
        if (has_rows(expert)) {
          batch_.push_back({its_outputs(incoming, index, expert),
                            weight_of(index, expert, incoming), its_rows(passed, expert), nullptr,
                            /*accumulate=*/index > 0});
        }
      }
      run("experts' input gradient");
    }
    return passed;
  }

  void add_weight_gradients(const at::Tensor& incoming, const at::Tensor& input) {
    for (size_t index = 0; index < weights_.size(); ++index) {
      const GradientSum sum = claim_gradient(weights_[index]);
      const int64_t outputs = weights_[index]->master().size(1);
      const int64_t inputs = input.size(1);
      for (size_t expert = 0; expert < ends_.size() && sum.data != nullptr; ++expert) {
        float* const its_sum = sum.data + (expert * outputs * inputs);
        if (has_rows(expert)) {
          batch_.push_back({transposed(its_outputs(incoming, index, expert)),
                            its_rows(input, expert), Matrix{{its_sum}, outputs, inputs, inputs},
                            nullptr, sum.accumulate});
        } else if (!sum.accumulate) {
          std::memset(its_sum, 0, outputs * inputs * sizeof(float));
        }
      }
    }
    run("experts' weight gradient");
  }

 private:
  int64_t first_row(size_t expert) const { return expert > 0 ? ends_[expert - 1] : 0; }
  bool has_rows(size_t expert) const { return ends_[expert] > first_row(expert); }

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

  Matrix its_rows(const at::Tensor& all, size_t expert) const {
    return rows_of(matrix_of(all), first_row(expert), ends_[expert] - first_row(expert));
  }

  Matrix its_outputs(const at::Tensor& all, size_t index, size_t expert) const {
    Matrix outputs = its_rows(all, expert);
    outputs.columns = weights_[index]->master().size(1);
    return advanced(outputs, first_output(index));
  }

  /// In a type that can be multiplied with `activations`.
  Matrix weight_of(size_t index, size_t expert, const at::Tensor& activations) {
    const at::Tensor& master = weights_[index]->master();
    const auto number = static_cast<int64_t>(expert);
    if (master.scalar_type() == activations.scalar_type() ||
        (master.scalar_type() == at::kFloat && engine_->matmuls.takes_fp32_weights())) {
      return rows_of(matrix_of(master), number * master.size(1), master.size(1));
    }
    return matrix_of(converted_.emplace_back(master[number].to(activations.scalar_type())));
  }

  void run(std::string_view name) {
    double flops = 0;
    for (const Matmul& matmul : batch_) {
      flops += 2.0 * products_in(matmul);
    }
    engine_->times.measure(name, flops, [&] { engine_->matmuls.multiply_all(batch_); });
    batch_.clear();
    converted_.clear();
  }

  Engine* engine_;
  std::span<const int32_t> ends_;
  std::span<Parameter* const> weights_;
  std::vector<Matmul> batch_;
  Tensors converted_;
};

std::optional<at::Tensor> grouped_linear(Engine& engine, const sdk::GroupedLinear& op) {
  const sdk::Routes& routes = op.routes;
  const auto weight_fits = [&](const Parameter* weight) {
    const at::Tensor& master = weight->master();
    return master.dim() == 3 && is_dense(master, master.scalar_type(),
                                         {routes.ends.numel(), master.size(1), op.input.size(1)});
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
  at::Tensor output = ExpertMatmuls(engine, routes, op.weights).forward(rows_of_input(op.input));
  const bool passes_on = sdk::needs_backward({op.input}, {});
  const bool trains = std::ranges::any_of(
      op.weights, [](const Parameter* weight) { return sdk::needs_backward({}, {weight}); });
  if (passes_on || trains) {
    sdk::attach_backward(
        {op.input}, {output},
        [=, &engine, weights = op.weights, gathers = op.gathers,
         input = trains ? Kept(op.input) : Kept()](const Tensors& gradients) {
          const at::Tensor incoming = gradients[0].contiguous();
          ExpertMatmuls matmuls(engine, routes, weights);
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
  provide(ops, engine, grouped_linear);
  provide(ops, engine, combine_experts);
}

}  // namespace trainer::cpu
