// Every op against its reference, values and gradients, on random and mostly odd shapes.
#include <cmath>

#include <ATen/ops/cat.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include "comparison.h"

namespace trainer::testing {
namespace {

void linear_scenario(Side& side, Draw& draw) {
  // Now and then an extent passes the size of a cache block.
  const auto extent = [&] { return draw.between(1, draw.between(0, 3) == 0 ? 900 : 70); };
  const int64_t inputs = extent();
  const int64_t outputs = extent();
  Parameter* weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs));
  Parameter* bias = draw.flag() ? side.parameter("bias", {outputs}) : nullptr;
  // The second use adds to the gradients that the first has set.
  for (const std::string use : {"first", "second"}) {
    const at::Tensor input = side.input(use + " input", {1, extent(), inputs}, side.dtype);
    side.output(use, side.ops.run(sdk::Linear{input, weight, bias}));
  }
}

void head_scenario(Side& side, Draw& draw, int64_t tokens, int64_t vocabulary) {
  const int64_t width = draw.between(1, 40);
  const Batch batch = random_batch(2, tokens, vocabulary);
  const at::Tensor loss_gradient = at::scalar_tensor(0.25);
  const auto sums = side.ops.run(sdk::LinearCrossEntropy{
      .input = side.input("input", {2, tokens, width}, side.dtype),
      .weight = side.parameter("weight", {vocabulary, width}, 2 / std::sqrt(width)),
      .targets = batch.targets,
      .target_weights = at::rand({2, tokens}).mul(3).floor(),
      .loss_gradient = loss_gradient,
      .count_correct = side.dtype == at::kFloat});
  side.record("loss", sums.loss);
  if (sums.correct.defined()) {
    side.record("correct", sums.correct);
  }
  sums.loss.backward(loss_gradient);
}

void attention_scenario(Side& side, Draw& draw, int64_t tokens) {
  const int64_t rows = draw.between(1, 2);
  sdk::Attention op{.kv_heads = draw.between(1, 2), .head_dim = draw.between(1, 80)};
  op.heads = op.kv_heads * draw.between(1, 3);
  if (draw.flag()) {
    op.head_dim += op.head_dim % 2;
    const at::Tensor angles = at::rand({tokens, op.head_dim / 2}).mul(7);
    op.rotary = at::cat({angles.cos(), angles.sin()}, 1);
    op.positions = at::randint(tokens, {rows, tokens}, at::kLong);
  }
  if (draw.flag()) {
    // An id that comes back later is another document.
    op.segments = at::rand({rows, tokens}).lt(draw.flag() ? 0.2 : 0.01).cumsum(1).remainder(2);
  }
  op.dropout = side.mask(rows, draw.flag() ? 0.3 : 0);
  op.qkv =
      side.input("qkv", {rows, tokens, (op.heads + (2 * op.kv_heads)) * op.head_dim}, side.dtype);
  side.output("output", side.ops.run(op));
}

}  // namespace

TEST_CASE("linear") {
  compare_with_reference(36, linear_scenario, "fp32_products = 'own'");
  compare_with_reference(12, linear_scenario, "fp32_products = 'onednn'");
}

TEST_CASE("head and cross-entropy") {
  compare_with_reference(18, [](Side& side, Draw& draw) {
    const int64_t tokens = draw.between(1, 40);
    head_scenario(side, draw, tokens, draw.between(1, draw.flag() ? 5 : 700));
  });
}

TEST_CASE("head and cross-entropy, in several chunks") {
  compare_with_reference(3, [](Side& side, Draw& draw) { head_scenario(side, draw, 521, 8501); });
}

TEST_CASE("attention") {
  compare_with_reference(
      48, [](Side& side, Draw& draw) { attention_scenario(side, draw, draw.between(1, 140)); });
}

TEST_CASE("attention over several spans of keys") {
  compare_with_reference(
      8, [](Side& side, Draw& draw) { attention_scenario(side, draw, draw.between(513, 700)); });
}

TEST_CASE("residual sum and norm") {
  compare_with_reference(36, [](Side& side, Draw& draw) {
    const Shape shape{draw.between(1, 3), draw.between(1, 90), draw.between(3, 150)};
    const auto [residual, normed] = side.ops.run(
        sdk::AddNorm{.residual = side.input("residual", shape, at::kFloat).add(3),
                     .branch = draw.flag() ? side.input("branch", shape, side.dtype) : at::Tensor(),
                     .branch_dropout = side.mask(shape[0], draw.flag() ? 0.4 : 0),
                     .kind = draw.flag() ? sdk::NormKind::layer : sdk::NormKind::rms,
                     .weight = side.parameter("weight", {shape[2]}),
                     .bias = draw.flag() ? side.parameter("bias", {shape[2]}) : nullptr,
                     .eps = 0.01,
                     .dtype = side.dtype});
    const int64_t used = draw.between(0, 3);
    if (used != 0) {
      side.output("normed", normed);
    }
    if (used != 1) {
      side.output("sum", residual);
    }
  });
}

TEST_CASE("activations") {
  using enum sdk::ActivationKind;
  for (const sdk::ActivationKind kind : {gelu, gelu_tanh, relu, silu}) {
    compare_with_reference(12, [kind](Side& side, Draw& draw) {
      const bool gated = draw.flag();
      const Shape shape{2, draw.between(1, 70), draw.between(1, 99) * (gated ? 2 : 1)};
      const at::Tensor input = side.input("input", shape, side.dtype, draw.flag() ? 1 : 40);
      side.output("output", side.ops.run(sdk::Activation{input, kind, gated}));
    });
  }
}

TEST_CASE("dropout") {
  compare_with_reference(12, [](Side& side, Draw& draw) {
    const Shape shape{draw.between(1, 4), draw.between(1, 99), draw.between(1, 99)};
    const at::Tensor input = side.input("input", shape, side.dtype);
    side.output("output", side.ops.run(sdk::Dropout{input, side.mask(shape[0], 0.25)}));
  });
}

TEST_CASE("embedding") {
  compare_with_reference(12, [](Side& side, Draw& draw) {
    const Shape table{draw.between(1, 60), draw.between(1, 99)};
    const int64_t tokens = draw.between(1, 70);
    Parameter* token_table = side.parameter("tokens", table);
    Parameter* positions = draw.flag() ? side.parameter("positions", {tokens, table[1]}) : nullptr;
    for (const std::string use : {"first", "second"}) {
      const Batch batch = random_batch(3, tokens, table[0]);
      side.output(
          use, side.ops.run(sdk::Embedding{batch.tokens, token_table, batch.positions, positions}));
    }
  });
}

TEST_CASE("squared norm") {
  compare_with_reference(8, [](Side& side, Draw& draw) {
    const sdk::SquaredNorm op{{at::randn({draw.between(1, 99)}),
                               at::randn({draw.between(1, 70000)}),
                               at::randn({draw.between(1, 99), 7})}};
    side.record("sum", side.ops.run(op));
  });
}

TEST_CASE("AdamW update") {
  compare_with_reference(8, [](Side& side, Draw& draw) {
    sdk::AdamWUpdate op{.beta1 = 0.8,
                        .beta2 = 0.99,
                        .eps = 1e-3,
                        .learning_rate = at::scalar_tensor(0.5),
                        .gradient_multiplier = at::scalar_tensor(0.7),
                        .count = at::scalar_tensor(draw.between(1, 30), at::kLong)};
    for (const int64_t size : {draw.between(1, 40), draw.between(100, 50000)}) {
      Parameter* parameter = side.parameter(std::to_string(size), {size});
      parameter->gradient().normal_();
      op.entries.push_back({parameter, at::randn({size}), at::rand({size}), draw.flag() ? 0.3 : 0});
    }
    side.ops.run(op);
    for (const auto& entry : op.entries) {
      side.record(entry.parameter->name(), entry.parameter->master());
      side.record(entry.parameter->name() + " exp_avg", entry.exp_avg);
      side.record(entry.parameter->name() + " exp_avg_sq", entry.exp_avg_sq);
    }
  });
}

}  // namespace trainer::testing
