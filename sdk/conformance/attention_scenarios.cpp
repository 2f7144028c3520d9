// The scenarios of the ops in which tokens meet: attention, and those of a gated delta layer.
#include <cmath>
#include <format>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/repeat_interleave.h>
#include <c10/core/GradMode.h>

#include <trainer/sdk/conformance/scenarios.h>
#include <trainer/sdk/ops/gated_delta.h>

namespace trainer::sdk::scenarios {
namespace {

at::Tensor starts_of(const at::Tensor& segments) {
  const at::Tensor begins = segments.ne(segments.roll(1, 1));
  begins.select(1, 0).fill_(true);
  return at::cat({begins.flatten(), begins.new_ones({1})}).nonzero().flatten().to(at::kInt);
}

at::Tensor random_segments(Side& side, int64_t rows, int64_t tokens) {
  // An id that comes back later is another document.
  return side.uniform({rows, tokens}).lt(side.flag() ? 0.2 : 0.01).cumsum(1).remainder(2);
}

void add_features(Side& side, Attention& op, const OpFeatures& features) {
  const int64_t tokens = op.qkv.size(1);
  for (const std::string_view feature : features) {
    if (feature == Attention::window_feature) {
      op.window = side.between(1, side.flag() ? 40 : tokens + 1);
    } else if (feature == softcap_feature) {
      op.softcap = side.flag() ? 1.5 : 30;
    } else if (feature == Attention::sinks_feature) {
      // A sink's gradient is a sum over all tokens, which this brings to the order of 1.
      const double root = std::sqrt(op.qkv.size(0) * tokens);
      op.sinks = side.input("sinks", {op.heads}, at::kFloat, 2 * root).div(root);
    } else if (feature == Attention::partial_rotary_feature && op.head_dim > 2) {
      const at::Tensor angles =
          side.uniform({tokens, side.between(1, (op.head_dim - 1) / 2)}).mul(7);
      op.rotary = at::cat({angles.cos(), angles.sin()}, 1);
      op.positions = side.ids({op.qkv.size(0), tokens}, tokens);
    }
  }
}

Attention random_attention(Side& side, int64_t tokens, bool with_dropout,
                           const OpFeatures& features = {}) {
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
    op.segments = random_segments(side, rows, tokens);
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
  add_features(side, op, features);
  return op;
}

DeltaRule random_delta_rule(Side& side, int64_t tokens) {
  const int64_t rows = side.between(1, 2);
  DeltaRule op{.heads = {.key_heads = side.between(1, 2),
                         .key_dim = side.width(60) + 3,
                         .value_dim = side.width(70)}};
  op.heads.value_heads = op.heads.key_heads * side.between(1, 3);
  const Shape gates{rows, tokens, op.heads.value_heads};
  op.qkv = side.input("qkv", {rows, tokens, (2 * op.heads.key_width()) + op.heads.value_width()},
                      side.dtype);
  op.log_decays = side.input("decays", gates, at::kFloat).sub(side.flag() ? 1 : 5).exp().neg();
  op.betas = side.input("betas", gates, at::kFloat).sigmoid();
  return op;
}

CachedAttention cached_form_of(const Attention& whole) {
  return {.fresh = {.heads = whole.heads,
                    .kv_heads = whole.kv_heads,
                    .head_dim = whole.head_dim,
                    .rotary = whole.rotary,
                    .scale = whole.scale,
                    .window = whole.window,
                    .softcap = whole.softcap,
                    .sinks = whole.sinks}};
}

}  // namespace

void attention(Side& side, int64_t tokens, bool with_dropout, const OpFeatures& features) {
  side.output("output", side.ops.run(random_attention(side, tokens, with_dropout, features)));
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

void attention_with_other_norms(Side& side, bool is_across_heads, double weight_offset) {
  Attention op = random_attention(side, side.between(1, 70), false);
  const auto weight = [&](const char* name, int64_t heads) {
    return side.parameter(name, {op.head_dim * (is_across_heads ? heads : 1)}, 0.3);
  };
  op.head_norms = {weight("query norm", op.heads), weight("key norm", op.kv_heads), 0.3,
                   weight_offset};
  side.output("output", side.ops.run(op));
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

void span_attention(Side& side, int64_t tokens, bool with_dropout, const OpFeatures& features) {
  Attention whole = random_attention(side, tokens, with_dropout, features);
  const at::Tensor qkv = std::exchange(whole.qkv, {});
  const int64_t first = side.between(0, tokens - 1);
  const int64_t count = side.between(1, tokens - first);
  const int64_t query_width = whole.heads * whole.head_dim;
  const auto copy = [](const at::Tensor& part) { return part.clone(at::MemoryFormat::Contiguous); };
  side.output("output",
              side.ops.run(SpanAttention{copy(qkv.narrow(1, first, count).slice(2, 0, query_width)),
                                         first, copy(qkv.slice(2, query_width)), whole}));
}

void cached_attention(Side& side, int64_t tokens, const OpFeatures& features) {
  const c10::NoGradGuard no_graph;
  const Attention whole = random_attention(side, tokens, false, features);
  const int64_t rows = whole.qkv.size(0);
  CachedAttention op = cached_form_of(whole);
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

void uneven_cached_attention(Side& side, const OpFeatures& features) {
  const c10::NoGradGuard no_graph;
  const int64_t tokens = side.between(2, 70);
  const Attention whole = random_attention(side, tokens, false, features);
  const int64_t rows = whole.qkv.size(0);
  CachedAttention op = cached_form_of(whole);
  op.cache = side.normal({rows, 2 * whole.kv_heads, tokens + 3, whole.head_dim}).to(side.dtype);
  op.lengths = side.ids({rows}, tokens - 1).add(1);
  op.earlier = op.lengths.max().item<int64_t>();
  op.fresh.qkv = whole.qkv.narrow(1, 0, 1).clone(at::MemoryFormat::Contiguous);
  op.fresh.positions = op.lengths.unsqueeze(1);
  side.record("output", side.ops.run(op));
  side.record("cache", op.cache);
}

void causal_convolution(Side& side) {
  const Shape shape{side.between(1, 2), side.between(1, 80), side.width(300)};
  const CausalConvolution op{
      side.input("input", shape, side.dtype),
      side.input("weight", {shape[2], side.between(1, 5)}, at::kFloat),
      side.flag() ? random_segments(side, shape[0], shape[1]) : at::Tensor()};
  side.output("output", side.ops.run(op));
}

void delta_rule(Side& side, int64_t tokens) {
  DeltaRule op = random_delta_rule(side, tokens);
  if (side.flag()) {
    op.segments = random_segments(side, op.qkv.size(0), tokens);
  }
  side.output("output", side.ops.run(op));
}

void delta_rule_with_state(Side& side, int64_t tokens) {
  const c10::NoGradGuard no_graph;
  const DeltaRule whole = random_delta_rule(side, tokens);
  const DeltaHeads& heads = whole.heads;
  const at::Tensor state =
      side.normal({whole.qkv.size(0), heads.value_heads, heads.key_dim, heads.value_dim});
  for (int64_t first = 0, count = 0; first < tokens; first += count) {
    count = side.flag() ? 1 : side.between(1, tokens - first);
    const auto part = [&](const at::Tensor& all) {
      return all.narrow(1, first, count).contiguous();
    };
    side.record(std::format("after {}", first),
                side.ops.run(DeltaRule{
                    part(whole.qkv), part(whole.log_decays), part(whole.betas), heads, {}, state}));
  }
  side.record("state", state);
}

}  // namespace trainer::sdk::scenarios
