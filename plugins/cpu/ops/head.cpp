// The head with its loss, in chunks of tokens, so that the logits never exist whole.
#include <numeric>

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

#include "../memory_pool.h"
#include "weight_matmuls.h"

namespace trainer::cpu {
namespace {

constexpr MatmulNames head_names{"head", "head input gradient", "head weight gradient"};

/// One of the head's matmuls on a chunk of tokens. What has no data needs no gradient.
struct ChunkGradients {
  Matrix logits;
  Matrix input;
  Matrix of_input;
  bool trains = false;

  void compute(const WeightMatmuls& matmuls) const {
    if (trains) {
      matmuls.add_weight_gradient(logits, input);
    }
    if (of_input.values.data != nullptr) {
      matmuls.input_gradient(logits, of_input);
    }
  }

  /// A target's gradient is far larger than the probabilities beside it, which would all be rounded
  /// to zero. So its terms are added in full precision.
  void compute_in_int8(Engine& engine, const WeightMatmuls& matmuls, Parameter& weight,
                       std::span<const int64_t> targets) const {
    std::vector<float> taken(targets.size());
    engine.kernels.take_targets(logits, targets.data(), taken.data());
    compute(matmuls);
    engine.times.measure("targets' gradients", [&] {
      if (trains) {
        engine.kernels.add_target_terms(
            {targets, taken.data(), input, matrix_of(weight.gradient()), true});
      }
      if (of_input.values.data != nullptr) {
        engine.kernels.add_target_terms(
            {targets, taken.data(), matrix_of(weight.master()), of_input});
      }
    });
  }
};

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
    weights.emplace_back(engine, *product.weight, product.first_output,
                         weights.empty() ? head_names : addend_names,
                         weights.empty() ? op.precision : MatmulPrecision());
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
    const std::span targets(op.targets.const_data_ptr<int64_t>() + first, count);
    const auto part = [&](const at::Tensor& all) { return rows_of(matrix_of(all), first, count); };
    for (size_t index = 0; index < products.size(); ++index) {
      weights[index].forward(part(products[index].features), nullptr, logits, index > 0);
    }
    engine.times.measure("cross-entropy", [&] {
      engine.kernels.cross_entropy(
          {.logits = logits,
           .targets = targets.data(),
           .weights = floats_of(op.target_weights) + first,
           .losses = &losses[first],
           .correct = op.count_correct ? &correct[first] : nullptr,
           .loss_gradient = differentiates ? floats_of(op.loss_gradient) : nullptr,
           .softcap = static_cast<float>(op.softcap)});
    });
    // The head's own weight comes last, since int8 takes the targets' gradients away.
    for (size_t index = differentiates ? products.size() : 0; index-- > 0;) {
      const at::Tensor& of_input = input_gradients[index];
      const ChunkGradients gradients{logits, part(products[index].features),
                                     of_input.defined() ? part(of_input) : Matrix(),
                                     products[index].weight->trainable()};
      if (index == 0 && op.precision.quantizes()) {
        gradients.compute_in_int8(engine, weights[0], *op.weight, targets);
      } else {
        gradients.compute(weights[index]);
      }
    }
  }

  sdk::LinearCrossEntropy::Result sums{op.by_token ? at::tensor(losses) : total_of(losses),
                                       op.count_correct ? total_of(correct) : at::Tensor()};
  if (differentiates) {
    sdk::attach_promised_gradients(op, sums.loss, input_gradients);
  }
  return sums;
}

std::optional<sdk::LogitDivergence::Result> logit_divergence(Engine& engine,
                                                             const sdk::LogitDivergence& op) {
  if (!is_activation(op.logits) ||
      !is_dense(op.teacher_logits, op.teacher_logits.scalar_type(), op.logits.sizes()) ||
      !is_activation(op.teacher_logits) || !is_dense(op.weights, at::kFloat, op.logits.size(0))) {
    return std::nullopt;
  }
  const at::Tensor losses = empty_like(op.weights);
  engine.times.measure("divergence", [&] {
    engine.kernels.divergence({.logits = matrix_of(op.logits),
                               .teacher_logits = matrix_of(op.teacher_logits),
                               .weights = floats_of(op.weights),
                               .beta = static_cast<float>(op.kind.beta),
                               .temperature = static_cast<float>(op.kind.temperature),
                               .losses = floats_of(losses),
                               .loss_gradient = floats_of(op.loss_gradient)});
  });
  return sdk::LogitDivergence::Result{losses,
                                      op.loss_gradient.defined() ? op.logits : at::Tensor()};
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

void provide_head(OpTable& ops, Engine& engine) {
  provide(ops, engine, linear_cross_entropy,
          {sdk::softcap_feature, sdk::int8_feature, sdk::narrow_master_feature,
           sdk::LinearCrossEntropy::by_token_feature});
  provide(ops, engine, logit_divergence);
}

}  // namespace trainer::cpu
