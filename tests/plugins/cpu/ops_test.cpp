// How the shared cases run here, and the shapes at which our kernels take another path.
#include <array>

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

TEST_CASE("the norms of queries and keys") {
  compare_with_reference(12, [](Side& side) { scenarios::attention_with_head_norms(side, 70); });
  compare_with_reference(9,
                         [](Side& side) { scenarios::attention_with_other_norms(side, true, 0); });
}

TEST_CASE("each op of a transform, and of Muon, agrees with its reference") {
  for (const auto& cases : {scenarios::of_transforms(), scenarios::of_muon()}) {
    for (const scenarios::Case& each : cases) {
      INFO(each.name);
      compare_with_reference(each.rounds, each.scenario);
    }
  }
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
