#include <trainer/sdk/conformance/scenarios.h>

#include <array>
#include <cmath>
#include <format>
#include <string>
#include <utility>

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

namespace trainer::sdk::scenarios {
namespace {

at::Tensor project(Side& side, const std::string& name, const at::Tensor& input, int64_t outputs) {
  const int64_t inputs = input.size(-1);
  Parameter* weight = side.parameter(name, {outputs, inputs}, 1 / std::sqrt(inputs));
  return side.ops.run(Linear{input, weight, side.parameter(name + " bias", {outputs})});
}

/// None, one or two.
std::vector<LowRank> random_addends(Side& side, const std::string& name, const at::Tensor& input,
                                    int64_t outputs) {
  std::vector<LowRank> addends(side.between(0, 2));
  for (size_t index = 0; index < addends.size(); ++index) {
    const std::string its_name = std::format("{} addend {}", name, index);
    const int64_t rank = side.between(1, 9);
    const int64_t first = side.flag() ? 0 : side.between(0, outputs - 1);
    addends[index] = {
        side.input(its_name + " features", {input.size(0), input.size(1), rank}, side.dtype),
        side.parameter(its_name, {side.between(1, outputs - first), rank}, 0.5 / std::sqrt(rank)),
        first};
  }
  return addends;
}

}  // namespace

void linear(Side& side, int64_t largest_extent) {
  const auto extent = [&] { return side.width(side.between(0, 3) == 0 ? largest_extent : 70); };
  const int64_t inputs = extent();
  const int64_t outputs = extent();
  Parameter* weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs));
  Parameter* bias = side.between(0, 3) != 0 ? side.parameter("bias", {outputs}) : nullptr;
  // The second use adds to the gradients that the first has set.
  for (const std::string use : {"first", "second"}) {
    const at::Tensor input = side.input(use + " input", {1, extent(), inputs}, side.dtype);
    side.output(use, side.ops.run(Linear{.input = input,
                                         .weight = weight,
                                         .bias = bias,
                                         .addends = random_addends(side, use, input, outputs),
                                         .precision = side.matmul}));
  }
}

void adapted_linear(Side& side) {
  const int64_t inputs = side.width(70);
  const int64_t outputs = side.width(70);
  Linear op{.weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs)),
            .precision = side.matmul};
  for (int64_t left = side.between(1, 2); left > 0; --left) {
    Adapters& adapters = op.adapters.emplace_back(nullptr, 1.5);
    int64_t features = 0;
    for (int64_t up = side.between(1, 3); up > 0; --up) {
      const int64_t rank = side.width(9);
      const int64_t first = side.flag() ? 0 : side.between(0, outputs - 1);
      const Shape shape{side.between(1, outputs - first), rank};
      adapters.ups.push_back(
          {side.parameter(std::format("up {} of {}", up, left), shape, 0.3 / std::sqrt(rank)),
           first, std::exchange(features, features + rank)});
    }
    adapters.down =
        side.parameter(std::format("down {}", left), {features, inputs}, 1 / std::sqrt(inputs));
  }
  for (const std::string use : {"first", "second"}) {
    op.input = side.input(use + " input", {2, side.between(1, 30), inputs}, side.dtype);
    op.addends = random_addends(side, use, op.input, outputs);
    side.output(use, side.ops.run(op));
  }
}

void head(Side& side, int64_t tokens_per_row, int64_t vocabulary, double softcap) {
  const int64_t width = side.width(40);
  const at::Tensor loss_gradient = side.scalar(0.25);
  const at::Tensor input = side.input("input", {2, tokens_per_row, width}, side.dtype);
  const auto sums = side.ops.run(LinearCrossEntropy{
      .input = input,
      .weight = side.parameter("weight", {vocabulary, width}, 2 / std::sqrt(width)),
      .targets = side.ids({2, tokens_per_row}, vocabulary),
      .target_weights = side.ids({2, tokens_per_row}, 3).to(at::kFloat),
      .loss_gradient = loss_gradient,
      // In fewer bits, rounding decides between logits that are nearly tied.
      .count_correct = side.dtype == at::kFloat && !side.matmul.quantizes(),
      .addends = random_addends(side, "head", input, vocabulary),
      .softcap = softcap,
      .precision = only_int8(side.matmul)});
  side.record("loss", sums.loss);
  if (sums.correct.defined()) {
    side.record("correct", sums.correct);
  }
  sums.loss.backward(loss_gradient);
}

void surprised_head(Side& side) {
  const int64_t vocabulary = side.width(1500) + 2;
  const at::Tensor loss_gradient = side.scalar(0.25);
  // Small whole numbers keep the logits exact in any type.
  const at::Tensor input = side.ids({1, 5, 8}, 5).sub(2).to(side.dtype).requires_grad_(true);
  Parameter* weight = side.parameter("weight", {vocabulary, 8});
  weight->master().mul_(6).round_().clamp_(-15, 15);
  const at::Tensor loss = side.ops
                              .run(LinearCrossEntropy{input, weight, side.ids({1, 5}, vocabulary),
                                                      side.uniform({1, 5}), loss_gradient})
                              .loss;
  loss.backward(loss_gradient);
  side.record("loss", loss);
  side.record("input gradient", input.grad());
}

void head_by_token(Side& side) {
  const Shape tokens{2, side.between(1, 40)};
  const int64_t width = side.width(40);
  const int64_t vocabulary = side.width(700) + 1;
  LinearCrossEntropy op{
      .input = side.input("input", {tokens[0], tokens[1], width}, side.dtype),
      .weight = side.parameter("weight", {vocabulary, width}, 2 / std::sqrt(width)),
      .targets = side.ids(tokens, vocabulary),
      .target_weights = side.normal(tokens),
      .loss_gradient = side.scalar(0.25)};
  side.ops.run(op).loss.backward(op.loss_gradient);
  const c10::NoGradGuard no_graph;
  op.by_token = true;
  side.record("losses", side.ops.run(op).loss);
}

void logit_divergence(Side& side) {
  const Shape shape{side.between(1, 30), side.width(900) + 1};
  const double spread = side.flag() ? 2 : 20;
  const auto [losses, gradient] = side.ops.run(LogitDivergence{
      .logits = side.normal(shape).mul(spread).to(side.dtype),
      .teacher_logits = side.normal(shape).mul(spread).to(side.dtype),
      .weights = side.uniform({shape[0]}),
      .kind = {std::array{0.0, 1.0, 0.5, 0.1}.at(side.between(0, 3)), side.flag() ? 1 : 1.7},
      .loss_gradient = side.between(0, 3) > 0 ? side.scalar(0.25) : at::Tensor()});
  side.record("losses", losses);
  if (gradient.defined()) {
    side.record("gradient", gradient);
  }
}

void add_norm(Side& side, int64_t tokens_per_row, int64_t width, double weight_offset) {
  const Shape shape{side.between(1, 3), tokens_per_row, width};
  const auto [residual, normed] = side.ops.run(
      AddNorm{.residual = side.input("residual", shape, at::kFloat).add(3),
              .branch = side.flag() ? side.input("branch", shape, side.dtype) : at::Tensor(),
              .branch_dropout = side.mask(shape[0], side.flag() ? 0.4 : 0),
              .kind = side.flag() ? NormKind::layer : NormKind::rms,
              .weight = side.parameter("weight", {width}),
              .bias = side.flag() ? side.parameter("bias", {width}) : nullptr,
              .eps = 0.01,
              .dtype = side.dtype,
              .weight_offset = weight_offset});
  const int64_t used = side.between(0, 3);
  if (used != 0) {
    side.output("normed", normed);
  }
  if (used != 1) {
    side.output("sum", residual);
  }
}

void rms_norm(Side& side) {
  const Shape shape{2, side.between(1, 9), side.width(99) + 8};
  Parameter* weight = side.parameter("weight", {shape[2]});
  weight->master()[0].zero_();
  weight->master()[1].mul_(1e-30);
  for (const bool keeps_sum : {false, true}) {
    const std::string name = keeps_sum ? "keeping the sum" : "keeping the output";
    const AddNorm op{.residual = side.input(name + " residual", shape, at::kFloat),
                     .branch = side.input(name + " branch", shape, side.dtype),
                     .kind = NormKind::rms,
                     .weight = weight,
                     .eps = 0.01,
                     .dtype = side.dtype,
                     .keeps_sum = keeps_sum};
    side.output(name, side.ops.run(op).normed);
  }
}

void activation(Side& side, int64_t tokens_per_row, ActivationKind kind) {
  for (const bool gated : {false, true}) {
    const std::string name =
        std::format("{} {}", gated ? "gated" : "plain", static_cast<int>(kind));
    const Shape shape{2, tokens_per_row, side.width(300) * (gated ? 2 : 1)};
    const at::Tensor input = side.input(name + " input", shape, side.dtype, side.flag() ? 1 : 40);
    side.output(name, side.ops.run(Activation{input, kind, gated}));
  }
}

void mlp(Side& side) {
  const Shape shape{2, side.between(1, 40), side.width(60) + 8};
  const at::Tensor hidden =
      project(side, "up", side.input("input", shape, side.dtype), side.width(90));
  const at::Tensor active = side.ops.run(Activation{hidden, ActivationKind::gelu_tanh});
  const AddNorm op{.residual = side.input("residual", shape, at::kFloat),
                   .branch = project(side, "down", active, shape[2]),
                   .branch_dropout = side.mask(2, side.flag() ? 0.4 : 0),
                   .weight = side.parameter("gain", {shape[2]}),
                   .bias = side.parameter("shift", {shape[2]}),
                   .eps = 0.01,
                   .dtype = side.dtype};
  side.output("normed", side.ops.run(op).normed);
  if (side.flag()) {
    // The first layer's gradient is then a sum, and not what the activation gave.
    side.output("hidden", hidden);
  }
}

void dropout(Side& side) {
  const Shape shape{side.between(1, 10), side.between(1, 30), side.width(99)};
  const at::Tensor input = side.input("input", shape, side.dtype);
  side.output("output", side.ops.run(Dropout{input, side.mask(shape[0], 0.25)}));
}

void embedding(Side& side) {
  const Shape table{side.between(1, side.flag() ? 3 : 60), side.width(99)};
  const Shape batch{3, side.between(1, 70)};
  Parameter* tokens = side.parameter("tokens", table);
  Parameter* positions = side.flag() ? side.parameter("positions", {batch[1], table[1]}) : nullptr;
  for (const std::string use : {"first", "second"}) {
    side.output(use, side.ops.run(Embedding{side.ids(batch, table[0]), tokens,
                                            side.ids(batch, batch[1]), positions}));
  }
}

void narrow_embedding(Side& side) {
  const Shape shape{side.between(1, 60), side.width(99)};
  Parameter table("table", shape, Role::embedding, nullptr);
  table.freeze();
  table.bind(side.normal(shape).to(side.flag() ? at::kBFloat16 : at::kHalf), {});
  side.record("rows",
              side.ops.run(Embedding{side.ids({3, side.between(1, 70)}, shape[0]), &table}));
}

void squared_norms(Side& side) {
  const at::Tensor sums = side.ops.run(SquaredNorms{
      {side.normal({side.width(99)}), side.normal({side.width(70000)}), side.normal({99, 7})}});
  for (int64_t index = 0; index < sums.size(0); ++index) {
    side.record(std::to_string(index), sums[index]);
  }
}

void apply_masks(Side& side) {
  ApplyMasks op;
  for (const int64_t count : {side.width(99), side.width(70000), side.width(999)}) {
    const at::Tensor kept = side.uniform({count}).lt(0.5);
    const at::Tensor values = side.normal({count}).masked_fill_(~kept, side.flag() ? 0 : NAN);
    op.entries.push_back({values, kept, side.flag() ? side.normal({count}) : at::Tensor()});
  }
  side.ops.run(op);
  for (size_t index = 0; index < op.entries.size(); ++index) {
    side.record(std::to_string(index), op.entries[index].values);
  }
}

void microscale(Side& side) {
  const Shape shape{side.between(1, 200), side.width(150)};
  const at::Tensor values = side.normal(shape).mul(side.normal(shape).mul(3).exp());
  const Microscale op =
      side.flag() ? Microscale{values, 3, -6, 8, 448} : Microscale{values, 7, 0, 2, 7.96875};
  // As a ratio, so that the smallest count too.
  side.record("rounded", side.ops.run(op).div(values));
}

void orthogonalize(Side& side) {
  const int64_t rows = side.width(side.between(0, 3) == 0 ? 200 : 40);
  const Shape shape{side.between(1, 9), rows, rows + side.between(0, 2 * rows)};
  const at::Tensor matrices =
      side.flag() ? side.normal(shape) : side.normal({shape[0], shape[2], rows}).transpose(1, 2);
  const at::Tensor norms = matrices.square().sum({1, 2}, /*keepdim=*/true).sqrt();
  side.record("orthogonalized",
              side.ops.run(Orthogonalize{matrices.div(norms), side.between(0, 5)}));
}

void adamw(Side& side, int64_t matrices) {
  AdamWUpdate op{.beta1 = 0.8,
                 .beta2 = 0.99,
                 .eps = 0.1,
                 .learning_rate = side.scalar(0.5),
                 .gradient_multiplier = side.scalar(0.7),
                 .count = side.scalar(static_cast<double>(side.between(1, 30)), at::kLong),
                 .eps_before_correction = side.flag(),
                 .is_last_write = true};
  if (op.eps_before_correction) {
    op.decay_multiplier = side.scalar(0.4);
  }
  const int64_t inputs = side.width(99);
  const at::Tensor input = side.normal({1, 3, inputs}).to(side.dtype);
  for (int64_t index = 0; index < matrices; ++index) {
    const Shape shape{side.between(1, index == 0 ? 400 : 9), inputs};
    Parameter* weight = side.parameter(std::to_string(index), shape);
    weight->gradient().copy_(side.normal(shape));
    op.entries.push_back({weight, side.normal(shape), side.uniform(shape), side.flag() ? 0.3 : 0});
  }
  // Matmuls before and after each update show whether a copy of a weight follows its master.
  for (const std::string moment : {"skipped", "updated", "last"}) {
    for (const auto& [weight, exp_avg, exp_avg_sq, decay] : op.entries) {
      const std::string name = weight->name() + " before " + moment;
      side.record(name, weight->master());
      side.record(name + " exp_avg", exp_avg);
      side.record(name + " exp_avg_sq", exp_avg_sq);
      side.record(name + " product", side.ops.run(Linear{input, weight}));
    }
    op.skip = side.scalar(moment == "updated" ? 0 : 1, at::kBool);
    side.ops.run(op);
    for (const auto& entry : op.entries) {
      entry.parameter->mark_written();
    }
  }
}

}  // namespace trainer::sdk::scenarios
