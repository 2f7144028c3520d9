// How the shared cases run here, and the shapes at which our kernels take another path.
#include <array>
#include <cmath>
#include <map>
#include <string_view>

#include <ATen/record_function.h>

#include <trainer/sdk/conformance/scenarios.h>

#include "../conformance/compare.h"
#include "messages.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

namespace scenarios = sdk::scenarios;
using sdk::Side;

// The start-up check takes a while, so each precision has one backend for all cases.
struct Started {
  explicit Started(at::ScalarType dtype, const MatmulPrecision& matmul = {})
      : backend(backend_name(),
                backend_options(matmul.quantizes() ? "fp8_min_width = 0"
                                                   : "attention_dropout = 'exact'")) {
    const CapturedLog log;
    backend->start({.dtype = dtype, .ops = &table, .matmul = matmul});
    REQUIRE_MESSAGE(log.text().find("switched off") == std::string::npos, log.text());
  }

  Loaded<Backend> backend;
  OpTable table;
};

const Started& started(at::ScalarType dtype) {
  static auto* const all = new std::map<at::ScalarType, Started>;
  return all->try_emplace(dtype, dtype).first->second;
}

}  // namespace

void compare_with_reference(int rounds, const sdk::Scenario& scenario) {
  constexpr std::array dtypes{at::kFloat, at::kBFloat16, at::kHalf};
  for (int round = 0; round < rounds; ++round) {
    const at::ScalarType dtype = dtypes.at(round % dtypes.size());
    const Started& ours = started(dtype);
    check_agreement(
        ours.table, scenario,
        {ours.backend->device(), dtype, static_cast<uint64_t>(round), round % 2 == 0 ? 1 : 16});
  }
}

TEST_CASE("the optional features, and Muon's op, agree with their references") {
  for (const auto& cases :
       {scenarios::of_optional_features(), scenarios::of_muon(), scenarios::of_objectives()}) {
    for (const scenarios::Case& each : cases) {
      INFO(each.name);
      // The norm kernel serves here, through AddNorm, and the divergence has no kernel.
      if (each.name == "norms across heads" || each.name == "divergence from a teacher") {
        continue;
      }
      compare_with_reference(each.rounds, each.scenario);
    }
  }
}

TEST_CASE("fp8 agrees with its emulation, in whole and in partial tiles") {
  if (Loaded<Backend>(backend_name())->matmul_support(MatmulFormat::fp8) == Support::none) {
    return;
  }
  const Started ours(at::kBFloat16, {MatmulFormat::fp8});
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const sdk::Trial trial{ours.backend->device(),
                           seed % 3 == 0 ? at::kHalf : at::kBFloat16,
                           seed,
                           16,
                           {MatmulFormat::fp8, seed % 4 == 3}};
    check_agreement(ours.table, [](Side& side) { scenarios::linear(side, 500); }, trial);
    check_agreement(ours.table, scenarios::adapted_linear, trial);
  }

  Side side(ours.table, {ours.backend->device(), at::kBFloat16});
  sdk::Linear op{.input = side.normal({5, 32}).to(at::kBFloat16),
                 .weight = side.parameter("weight", {48, 32}),
                 .precision = {MatmulFormat::fp8}};
  const at::Tensor before = ours.table.run(op);
  op.weight->master().neg_();
  op.weight->mark_written();
  CHECK(ours.table.run(op).equal(before.neg()));
  for (const float fault : {NAN, INFINITY}) {
    op.input[3][7].fill_(fault);
    CHECK(!ours.table.run(op)[3].isfinite().any().item<bool>());
  }
}

TEST_CASE("a wrong fp8 kernel is switched off at the start" * doctest::skip(is_on_gpu())) {
  const Loaded<Backend> backend(backend_name(), "fault = 'fp8'");
  const CapturedLog log;
  OpTable table;
  backend->start({.dtype = at::kBFloat16, .ops = &table, .matmul = {MatmulFormat::fp8}});
  check_mentions(log.text(), {"the fp8 matmul", "switched off"});
}

TEST_CASE("attention at one row length, which on a GPU goes to cuDNN") {
  const Started ours(at::kBFloat16);
  for (uint64_t seed = 0; seed < 8; ++seed) {
    check_agreement(ours.table, [](Side& side) { scenarios::attention(side, 128, false); },
                    {ours.backend->device(), at::kBFloat16, seed, 64});
  }
}

TEST_CASE("without FlashAttention, LibTorch's attention gets no grouped heads" *
          doctest::skip(is_on_gpu())) {
  static int calls = 0;
  static int grouped_calls = 0;
  const auto count = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::scaled_dot_product_attention") {
      ++calls;
      const auto heads_of = [&](size_t input) { return call.inputs()[input].toTensor().size(1); };
      grouped_calls += heads_of(0) != heads_of(1) ? 1 : 0;
    }
    return nullptr;
  };
  const Started& ours = started(at::kHalf);
  const at::CallbackHandle counter =
      at::addThreadLocalCallback(at::RecordFunctionCallback(count).needsInputs(true));
  for (uint64_t seed = 0; seed < 16; ++seed) {
    check_agreement(ours.table, [](Side& side) { scenarios::attention(side, 16, false); },
                    {ours.backend->device(), at::kHalf, seed, 8});
  }
  at::removeCallback(counter);
  CHECK(calls > 0);
  CHECK(grouped_calls == 0);
}

TEST_CASE("norms that are wide, and that have more tokens than blocks") {
  for (const int64_t width : {1028, 4095, 4096, 4100, 8196}) {
    compare_with_reference(3, [=](Side& side) { scenarios::add_norm(side, 2, width); });
  }
  compare_with_reference(2, [](Side& side) { scenarios::add_norm(side, 4099, 8); });
}

TEST_CASE("activations with more rows than their column sums have blocks") {
  compare_with_reference(
      2, [](Side& side) { scenarios::activation(side, 1031, sdk::ActivationKind::silu); });
}

TEST_CASE("a vocabulary that needs padding, and one that takes a thread many packs") {
  for (const int64_t ids : {63, 64, 65, 50257}) {
    compare_with_reference(3, [=](Side& side) { scenarios::head(side, 2, ids); });
  }
}

TEST_CASE("more tensors than one launch of AdamW takes") {
  compare_with_reference(2, [](Side& side) { scenarios::adamw(side, 120); });
}

}  // namespace trainer::testing
