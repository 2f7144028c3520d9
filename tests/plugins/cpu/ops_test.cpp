// How the shared cases run here, and the shapes at which our kernels take another path.
#include <array>
#include <cmath>

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <trainer/sdk/conformance/scenarios.h>

#include "under_test.h"

namespace trainer::testing {
namespace {

namespace scenarios = sdk::scenarios;
using sdk::Side;

constexpr std::string_view own_products = "fp32_products = 'own'\nbf16_products = 'own'";
constexpr std::string_view onednn_products = "fp32_products = 'onednn'\nbf16_products = 'onednn'";

void compare_under(std::string_view options, int rounds, const sdk::Scenario& scenario) {
  constexpr std::array thread_counts{1, 2, 3, 7};
  constexpr std::array dtypes{at::kFloat, at::kFloat, at::kBFloat16,
                              at::kFloat, at::kHalf,  at::kBFloat16};
  for (int round = 0; round < rounds; ++round) {
    const at::ScalarType dtype = dtypes.at(round % dtypes.size());
    const ThreadCount threads(thread_counts.at(round % thread_counts.size()));
    const CpuOps cpu(dtype, options);
    check_agreement(cpu.table, scenario, {.dtype = dtype, .seed = static_cast<uint64_t>(round)});
  }
}

void deep_and_odd_linear(Side& side) {
  const at::Tensor input = side.input("input", {781, 811}, side.dtype);
  side.output("output", side.ops.run(sdk::Linear{input, side.parameter("w", {795, 811}, 0.03),
                                                 side.parameter("b", {795})}));
}

}  // namespace

void compare_with_reference(int rounds, const sdk::Scenario& scenario) {
  compare_under(own_products, rounds, scenario);
}

TEST_CASE("linear on oneDNN") {
  compare_under(onednn_products, 12, [](Side& side) { scenarios::linear(side, 900); });
}

TEST_CASE("head and cross-entropy, in several chunks") {
  compare_with_reference(3, [](Side& side) { scenarios::head(side, 521, 8501); });
}

TEST_CASE("no bit of a product depends on how many threads share it") {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const CpuOps cpu(dtype, own_products);
    const auto with = [&](int count) {
      const ThreadCount threads(count);
      Side side(cpu.table, {.dtype = dtype});
      deep_and_odd_linear(side);
      return side.results();
    };
    const NamedTensors alone = with(1);
    for (const int count : {2, 5, 64}) {
      check_close(with(count), alone, 0);
    }
  }
}

TEST_CASE("linear, with each of its products in several panels and layers") {
  compare_with_reference(3, deep_and_odd_linear);
}

TEST_CASE("linear with adapters") {
  compare_with_reference(18, scenarios::adapted_linear);
  compare_under(onednn_products, 6, scenarios::adapted_linear);
}

TEST_CASE("an adapter of a wide layer, whose few features take other kernels") {
  compare_with_reference(12, [](Side& side) {
    const int64_t inputs = side.between(190, 300);
    const int64_t rank = side.between(1, 50);
    const sdk::Adapters adapters{side.parameter("down", {rank, inputs}, 0.06),
                                 2,
                                 {{side.parameter("up", {250, rank}, 0.1), 7}}};
    Parameter* weight = side.parameter("weight", {260, inputs}, 0.06);
    for (const int64_t rows : {int64_t{1}, side.between(2, 130)}) {
      const std::string name = std::to_string(rows);
      const at::Tensor input = side.input("input " + name, {1, rows, inputs}, side.dtype);
      side.output(name, side.ops.run(
                            sdk::Linear{.input = input, .weight = weight, .adapters = {adapters}}));
    }
  });
}

TEST_CASE("linear on a few tokens, whose weights are not packed") {
  compare_with_reference(24, [](Side& side) {
    const int64_t inputs = side.between(1, 400);
    const int64_t outputs = side.between(64, 200);
    const at::Tensor input = side.input("input", {side.between(2, 66), 1, inputs}, side.dtype);
    side.output("output", side.ops.run(sdk::Linear{
                              .input = input,
                              .weight = side.parameter("weight", {outputs, inputs}, 0.06),
                              .bias = side.parameter("bias", {outputs}, 1)}));
  });
}

TEST_CASE("the norms of queries and keys") {
  compare_with_reference(12, [](Side& side) { scenarios::attention_with_head_norms(side, 70); });
  compare_with_reference(9,
                         [](Side& side) { scenarios::attention_with_other_norms(side, true, 0); });
}

TEST_CASE("each op of a transform, of Muon and of an objective agrees with its reference") {
  for (const auto& cases :
       {scenarios::of_transforms(), scenarios::of_muon(), scenarios::of_objectives()}) {
    for (const scenarios::Case& each : cases) {
      INFO(each.name);
      compare_with_reference(each.rounds, each.scenario);
    }
  }
}

TEST_CASE("compact weights on oneDNN, and in int8 matmuls") {
  compare_under(onednn_products, 12, [](Side& side) { scenarios::compact_linear(side, 900); });
  const CpuOps cpu(at::kBFloat16);
  const OpTable none(OpTable::Fallbacks::silent);
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const auto results_on = [&](const OpTable& table) {
      Side side(table, {.dtype = at::kBFloat16, .seed = seed, .matmul = {MatmulFormat::int8}});
      scenarios::compact_linear(side, 900);
      return side.results();
    };
    check_close(results_on(cpu.table), results_on(none), 6e-2, 0.1);
  }
}

// Each step is a fiftieth of bf16's last place, so that rounding to the nearest would lose them
// all.
TEST_CASE("small updates add up in bf16 masters, and a second moment in int8 decays") {
  const CpuOps cpu;
  Side side(cpu.table, {});
  Parameter* weight = side.parameter("weight", {64, 64});
  weight->hold_once(at::kBFloat16, at::kBFloat16);
  weight->bind(at::full({64, 64}, 1.5, at::kBFloat16), at::empty({64, 64}, at::kBFloat16));
  const at::Tensor gradients = at::full({64, 64}, 0.25);
  gradients.select(1, 0).fill_(1);  // It holds each block's scale where it is.
  weight->gradient().copy_(gradients);
  sdk::AdamWUpdate op{.entries = {{weight, side.packed(gradients, Packing::root8).tensor,
                                   side.packed(at::ones({64, 64}), Packing::fourth_root8).tensor}},
                      .beta1 = 0.9,
                      .beta2 = 0.999,
                      .eps = 1e-8,
                      .learning_rate = side.scalar(0x1p-7 / 50),
                      .gradient_multiplier = side.scalar(1)};
  double square = 1;
  double moved = 0;
  for (int update = 0; update < 1000; ++update) {
    op.count = side.scalar(1e6 + update, at::kLong);
    cpu.table.run(op);
    square = (0.999 * square) + (0.001 * 0.25 * 0.25);
    moved += 0x1p-7 / 50 * 0.25 / std::sqrt(square);
  }
  const auto mean_of = [](const at::Tensor& all) {
    return all.slice(1, 1).to(at::kFloat).mean().item<double>();
  };
  CHECK(mean_of(op.entries[0].second_moment().values()) / square ==
        doctest::Approx(1).epsilon(0.01));
  CHECK((1.5 - mean_of(weight->master())) / moved == doctest::Approx(1).epsilon(0.01));
}

TEST_CASE("orthogonalizing in several panels, in bf16 and on oneDNN") {
  for (const std::string_view options : {own_products, onednn_products}) {
    const CpuOps cpu(at::kBFloat16, options);
    Side side(cpu.table, {});
    for (const at::Tensor& any :
         {side.normal({1, 403, 450}), side.normal({9, 150, 77}).transpose(1, 2)}) {
      const at::Tensor matrices = any.div(any.square().sum({1, 2}, /*keepdim=*/true).sqrt());
      const at::Tensor expected = sdk::Orthogonalize{matrices}.reference();
      CHECK(relative_error(cpu.table.run(sdk::Orthogonalize{matrices}), expected) < 1e-4);
      const at::Tensor narrow = cpu.table.run(sdk::Orthogonalize{matrices.to(at::kBFloat16)});
      CHECK(narrow.sub(expected).norm().item<double>() < 0.03 * expected.norm().item<double>());
    }
  }
}

}  // namespace trainer::testing
