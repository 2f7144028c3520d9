// The int8 matmuls against the SDK's emulation, and at the extremes of their values and sizes.
#include <array>
#include <cmath>
#include <string>

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <trainer/sdk/conformance/scenarios.h>

#include "under_test.h"

namespace trainer::testing {
namespace {

constexpr MatmulPrecision in_int8{MatmulFormat::int8};

struct Int8Ops {
  explicit Int8Ops(const std::string& whose) : backend("cpu", "int8_products = '" + whose + "'") {
    const CapturedLog log;
    backend->start({.ops = &table, .matmul = in_int8});
    right_levels = log.text().find("7 bits") == std::string::npos ? 127 : 63;
  }

  /// y, dx and dW.
  NamedTensors run(const at::Tensor& input, const at::Tensor& weights,
                   const at::Tensor& incoming) const {
    Parameter weight("weight", weights.sizes().vec(), Role::attention, nullptr);
    weight.bind(weights, weights.new_full(weights.sizes(), NAN));
    const at::Tensor x = input.clone().requires_grad_(true);
    const at::Tensor y =
        table.run(sdk::Linear{.input = x, .weight = &weight, .precision = in_int8});
    y.backward(incoming);
    return {{"y", y.detach()}, {"dx", x.grad()}, {"dW", weight.gradient()}};
  }

  Loaded<Backend> backend;
  OpTable table;
  int right_levels;
};

const std::array<std::string, 2> both_kernels{"own", "onednn"};

double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  return actual.to(at::kFloat).sub(expected).norm().item<double>() / expected.norm().item<double>();
}

}  // namespace

TEST_CASE("each int8 matmul is the emulation's, far within the error of quantizing") {
  for (const std::string& whose : both_kernels) {
    const Int8Ops cpu(whose);
    for (uint64_t seed = 0; seed < 15; ++seed) {
      INFO(whose, ", seed ", seed);
      sdk::Side side(cpu.table, {.seed = seed});
      const auto extent = [&](uint64_t axis) {
        return side.between(8, seed % 3 == axis ? 2500 : 230);
      };
      const int64_t length = extent(0);
      const int64_t inputs = extent(1);
      const int64_t outputs = extent(2);
      const at::ScalarType dtype =
          std::array{at::kFloat, at::kFloat, at::kFloat, at::kHalf, at::kBFloat16}.at(seed / 3);
      const auto uneven = [&](int64_t rows, int64_t columns) {
        return side.normal({rows, columns}).mul(side.normal({rows, 1}).exp());
      };
      const at::Tensor x = uneven(length, inputs).to(dtype);
      const at::Tensor w = uneven(outputs, inputs);
      const at::Tensor dy = uneven(length, outputs).to(dtype);
      const NamedTensors ours = cpu.run(x, w, dy);
      const double tolerance = dtype == at::kBFloat16 ? 2.5e-3 : 5e-4;
      CHECK(error_of(ours.at("y"), sdk::int8_matmul(x, w, cpu.right_levels)) < tolerance);
      CHECK(error_of(ours.at("dx"), sdk::int8_matmul(dy, w.t(), cpu.right_levels)) < tolerance);
      CHECK(error_of(ours.at("dW"), sdk::int8_matmul(dy.t(), x.t(), cpu.right_levels)) < 1e-3);
      const double cost = error_of(ours.at("y"), x.to(at::kFloat).mm(w.t()));
      CHECK(cost > 4e-3);
      CHECK(cost < 3e-2);
    }
  }
}

TEST_CASE("linear layers, the head and experts in int8 agree with their references") {
  for (const std::string& whose : both_kernels) {
    const Int8Ops cpu(whose);
    for (uint64_t seed = 0; seed < 12; ++seed) {
      const sdk::Trial trial{.dtype = seed % 2 == 0 ? at::kFloat : at::kBFloat16,
                             .seed = seed,
                             .matmul = {MatmulFormat::int8, seed % 3 == 0}};
      for (const sdk::Scenario& scenario :
           {sdk::Scenario([](sdk::Side& side) { sdk::scenarios::linear(side, 1300); }),
            sdk::Scenario(
                [](sdk::Side& side) { sdk::scenarios::head(side, 30, 1500, side.flag() ? 0 : 5); }),
            sdk::Scenario(
                [](sdk::Side& side) { sdk::scenarios::experts(side, side.between(1, 300)); })}) {
        sdk::Side ours(cpu.table, trial);
        const OpTable none(OpTable::Fallbacks::silent);
        sdk::Side reference(none, trial);
        const CapturedLog log;
        scenario(ours);
        scenario(reference);
        INFO(whose, ", seed ", seed);
        // The reference has 8 bits for both operands.
        check_close(ours.results(), reference.results(), cpu.right_levels == 127 ? 2e-2 : 6e-2,
                    0.1);
        CHECK(log.text() == "");
      }
    }
  }
}

// A single value in each block of 32 becomes 32 that are all at the end of the range.
TEST_CASE("no int8 sum overflows, at any width or number of tokens") {
  constexpr int64_t depth = 32 * 5000;
  for (const std::string& whose : both_kernels) {
    const Int8Ops cpu(whose);
    for (const float sign : {1.0F, -1.0F}) {
      const at::Tensor spiky = at::zeros({3, depth});
      spiky.slice(1, 0, depth, 32).fill_(1);
      const at::Tensor upright = spiky.t().contiguous();
      const at::Tensor small = at::ones({3, 3});
      const at::Tensor expected = at::full({3, 3}, 5000 * sign);
      CHECK(error_of(cpu.run(spiky, spiky.mul(sign), small).at("y"), expected) < 1e-5);
      CHECK(error_of(cpu.run(small, upright.mul(sign), spiky).at("dx"), expected) < 1e-5);
      CHECK(error_of(cpu.run(upright.mul(sign), small, upright).at("dW"), expected) < 1e-5);
    }
  }
}

TEST_CASE("int8 keeps zeros, and values of any magnitude") {
  const Int8Ops cpu("own");
  sdk::Side side(cpu.table, {});
  const at::Tensor x = side.normal({40, 70});
  const at::Tensor w = side.normal({50, 70});
  const at::Tensor dy = side.normal({40, 50});
  CHECK(!cpu.run(x.mul(0), w, dy).at("y").any().item<bool>());
  for (const double scale : {0x1p-80, 0x1p80}) {
    CHECK(cpu.run(x.mul(scale), w, dy).at("y").div(scale).equal(cpu.run(x, w, dy).at("y")));
  }
}

TEST_CASE("int8 turns no value that is not finite into a finite result") {
  for (const std::string& whose : both_kernels) {
    const Int8Ops cpu(whose);
    for (uint64_t seed = 0; seed < 18; ++seed) {
      sdk::Side side(cpu.table, {.seed = seed});
      const std::array operands{side.normal({37, 1100}), side.normal({45, 1100}),
                                side.normal({37, 45})};
      const at::Tensor& hit = operands.at(seed % 3);
      hit.view(-1)[side.between(0, hit.numel() - 1)].fill_(
          std::array{NAN, INFINITY, -INFINITY}.at(seed / 6));
      const auto& [x, w, dy] = operands;
      const NamedTensors exact{{"y", x.mm(w.t())}, {"dx", dy.mm(w)}, {"dW", dy.t().mm(x)}};
      for (const auto& [name, ours] : cpu.run(x, w, dy)) {
        INFO(whose, ", seed ", seed, ", ", name);
        CHECK(ours.isfinite().equal(exact.at(name).isfinite()));
      }
      CHECK(sdk::int8_matmul(x, w).isfinite().equal(exact.at("y").isfinite()));
    }
  }
}

TEST_CASE("no bit of an int8 matmul depends on how many threads share it") {
  const Int8Ops cpu("own");
  sdk::Side side(cpu.table, {});
  const std::array operands{side.normal({1031, 211}), side.normal({1100, 211}),
                            side.normal({1031, 1100})};
  const auto with = [&](int count) {
    const ThreadCount threads(count);
    return cpu.run(operands[0], operands[1], operands[2]);
  };
  const NamedTensors alone = with(1);
  for (const int count : {2, 23}) {
    check_close(with(count), alone, 0);
  }
}

TEST_CASE("N8 an int8 weight follows its master") {
  const Int8Ops cpu("own");
  sdk::Side side(cpu.table, {});
  const sdk::Linear op{
      .input = side.normal({5, 9}), .weight = side.parameter("w", {7, 9}), .precision = in_int8};
  const at::Tensor before = cpu.table.run(op);
  op.weight->master().neg_();
  CHECK(cpu.table.run(op).equal(before));
  op.weight->mark_written();
  CHECK(cpu.table.run(op).equal(before.neg()));
}

// With a mean in the weights, losing the small probabilities would leave the target's term alone.
TEST_CASE("the head in int8 does not round the small probabilities away") {
  const Int8Ops cpu("own");
  const auto gradients = [&](const MatmulPrecision& precision) {
    sdk::Side side(cpu.table, {});
    Parameter* weight = side.parameter("weight", {3000, 32}, 0.02);
    weight->master().add_(0.05);
    const at::Tensor one = side.scalar(1);
    cpu.table
        .run(sdk::LinearCrossEntropy{.input = side.input("input", {1, 20, 32}, at::kFloat),
                                     .weight = weight,
                                     .targets = side.ids({1, 20}, 3000),
                                     .target_weights = at::ones({1, 20}),
                                     .loss_gradient = one,
                                     .precision = precision})
        .loss.backward(one);
    return side.results();
  };
  check_close(gradients(in_int8), gradients({}), 2e-2);
}

}  // namespace trainer::testing
