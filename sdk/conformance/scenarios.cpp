#include <trainer/sdk/conformance/scenarios.h>

#include <cmath>
#include <format>
#include <string>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/repeat_interleave.h>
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

at::Tensor starts_of(const at::Tensor& segments) {
  const at::Tensor begins = segments.ne(segments.roll(1, 1));
  begins.select(1, 0).fill_(true);
  return at::cat({begins.flatten(), begins.new_ones({1})}).nonzero().flatten().to(at::kInt);
}

Attention random_attention(Side& side, int64_t tokens, bool with_dropout) {
  const int64_t rows = side.between(1, 2);
  Attention op{.kv_heads = side.between(1, 2), .head_dim = side.width(80)};
  op.heads = op.kv_heads * side.between(1, 3);
  if (side.between(0, 2) != 0) {
    op.head_dim += op.head_dim % 2;
    const at::Tensor angles = side.uniform({tokens, op.head_dim / 2}).mul(7);
    op.rotary = at::cat({angles.cos(), angles.sin()}, 1);
    op.positions = side.ids({rows, tokens}, tokens);
  }
  if (side.flag()) {
    // An id that comes back later is another document.
    op.segments = side.uniform({rows, tokens}).lt(side.flag() ? 0.2 : 0.01).cumsum(1).remainder(2);
    op.segment_starts = starts_of(op.segments);
  }
  op.dropout = side.mask(rows, with_dropout ? 0.3 : 0);
  if (rows == 1 && op.segments.defined() && side.flag()) {
    // Each document is a sequence of its own, and has its own key.
    const at::Tensor starts = op.segment_starts.to(at::kLong);
    const at::Tensor document = at::repeat_interleave(starts.diff());
    op.joined = {at::arange(tokens, starts.options()) - starts.index_select(0, document),
                 starts.diff().max().item<int64_t>() + 2};
    op.dropout = side.mask(starts.numel(), op.dropout.probability);
    if (op.dropout.active()) {
      op.dropout.row_keys = op.dropout.row_keys.index_select(0, document);
    }
  }
  if (op.heads % 2 == 0) {
    op.scale = 1.5 / static_cast<double>(op.head_dim);
  }
  op.qkv =
      side.input("qkv", {rows, tokens, (op.heads + (2 * op.kv_heads)) * op.head_dim}, side.dtype);
  return op;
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
    side.output(use, side.ops.run(Linear{
                         input, weight, bias, {}, random_addends(side, use, input, outputs)}));
  }
}

void adapted_linear(Side& side) {
  const int64_t inputs = side.width(70);
  const int64_t outputs = side.width(70);
  Linear op{.weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs))};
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

void head(Side& side, int64_t tokens_per_row, int64_t vocabulary) {
  const int64_t width = side.width(40);
  const at::Tensor loss_gradient = side.scalar(0.25);
  const at::Tensor input = side.input("input", {2, tokens_per_row, width}, side.dtype);
  const auto sums = side.ops.run(LinearCrossEntropy{
      .input = input,
      .weight = side.parameter("weight", {vocabulary, width}, 2 / std::sqrt(width)),
      .targets = side.ids({2, tokens_per_row}, vocabulary),
      .target_weights = side.ids({2, tokens_per_row}, 3).to(at::kFloat),
      .loss_gradient = loss_gradient,
      // In 16 bits, rounding decides between logits that are nearly tied.
      .count_correct = side.dtype == at::kFloat,
      .addends = random_addends(side, "head", input, vocabulary)});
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

void attention(Side& side, int64_t tokens, bool with_dropout) {
  side.output("output", side.ops.run(random_attention(side, tokens, with_dropout)));
}

void attention_with_head_norms(Side& side, int64_t tokens) {
  Attention op = random_attention(side, tokens, false);
  const at::Tensor qkv = op.qkv;
  op.may_overwrite_qkv = true;
  const auto run = [&] {
    op.qkv = qkv.clone();
    return side.ops.run(op);
  };
  side.output("without norms", run());
  op.head_norms = {side.parameter("query norm", {op.head_dim}, 0.5),
                   side.parameter("key norm", {op.head_dim}, 0.5), 0.3};
  side.output("with norms", run());
  const c10::NoGradGuard no_graph;
  op.may_overwrite_qkv = side.flag();
  side.record("without a gradient", run());
}

void attention_in_documents(Side& side, int64_t tokens) {
  Attention op = random_attention(side, tokens, false);
  op.joined = {};
  op.segments = side.uniform({op.qkv.size(0), tokens}).lt(0.1).cumsum(1);
  // The host adds empty documents, so that their number repeats from step to step.
  const at::Tensor starts = starts_of(op.segments);
  op.segment_starts = at::cat({starts, starts.slice(0, -1).expand({3})});
  side.output("output", side.ops.run(op));
}

void span_attention(Side& side, int64_t tokens, bool with_dropout) {
  const Attention whole = random_attention(side, tokens, with_dropout);
  const int64_t first = side.between(0, tokens - 1);
  const int64_t count = side.between(1, tokens - first);
  const int64_t query_width = whole.heads * whole.head_dim;
  const auto copy = [](const at::Tensor& part) { return part.clone(at::MemoryFormat::Contiguous); };
  side.output("output", side.ops.run(SpanAttention{
                            copy(whole.qkv.narrow(1, first, count).slice(2, 0, query_width)), first,
                            copy(whole.qkv.slice(2, query_width)), whole.heads, whole.kv_heads,
                            whole.head_dim, whole.rotary, whole.positions, whole.segments,
                            whole.segment_starts, whole.dropout, whole.scale, whole.joined}));
}

void cached_attention(Side& side, int64_t tokens) {
  const c10::NoGradGuard no_graph;
  const Attention whole = random_attention(side, tokens, false);
  const int64_t rows = whole.qkv.size(0);
  CachedAttention op{.fresh = {.heads = whole.heads,
                               .kv_heads = whole.kv_heads,
                               .head_dim = whole.head_dim,
                               .rotary = whole.rotary,
                               .scale = whole.scale}};
  // What lies beyond the tokens must not be read.
  op.cache = whole.qkv.new_full({rows, 2 * whole.kv_heads, tokens + 3, whole.head_dim}, NAN);
  while (op.earlier < tokens) {
    const int64_t count = side.flag() ? 1 : side.between(1, tokens - op.earlier);
    const auto part = [&](const at::Tensor& all) {
      return all.defined() ? all.narrow(1, op.earlier, count).clone(at::MemoryFormat::Contiguous)
                           : all;
    };
    op.fresh.qkv = part(whole.qkv);
    op.fresh.positions = part(whole.positions);
    side.record(std::format("after {}", op.earlier), side.ops.run(op));
    op.earlier += count;
  }
  side.record("cache", op.cache.narrow(2, 0, tokens));
}

void add_norm(Side& side, int64_t tokens_per_row, int64_t width) {
  const Shape shape{side.between(1, 3), tokens_per_row, width};
  const auto [residual, normed] = side.ops.run(
      AddNorm{.residual = side.input("residual", shape, at::kFloat).add(3),
              .branch = side.flag() ? side.input("branch", shape, side.dtype) : at::Tensor(),
              .branch_dropout = side.mask(shape[0], side.flag() ? 0.4 : 0),
              .kind = side.flag() ? NormKind::layer : NormKind::rms,
              .weight = side.parameter("weight", {width}),
              .bias = side.flag() ? side.parameter("bias", {width}) : nullptr,
              .eps = 0.01,
              .dtype = side.dtype});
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
  const int64_t rows = side.width(40);
  const at::Tensor matrices = side.normal({side.between(1, 3), rows, rows + side.between(0, 50)});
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
