// Weights and optimizer state in fewer bits than fp32.
#include <cmath>
#include <string>

#include <trainer/sdk/conformance/scenarios.h>
#include <trainer/sdk/ops/experts.h>

namespace trainer::sdk::scenarios {
namespace {

/// Stochastic rounding may go either way where the sums differ in their last bit, which only a
/// trial in 16 bits tolerates.
Stored stored_somehow(Side& side, const at::Tensor& values, Packing packing) {
  const int64_t choice = side.dtype == at::kFloat ? 0 : side.between(0, 3);
  return choice > 1 ? side.packed(values, packing)
                    : Stored{values.to(choice == 0 ? at::kFloat : at::kBFloat16)};
}

}  // namespace

void compact_linear(Side& side, int64_t largest_extent) {
  const auto extent = [&] { return side.width(side.between(0, 2) == 0 ? largest_extent : 70); };
  const int64_t inputs = extent();
  Parameter* weight = side.compact_parameter("weight", {extent(), inputs}, 1 / std::sqrt(inputs));
  for (const int64_t tokens : {extent(), int64_t{1}}) {
    const std::string name = tokens == 1 ? "one token" : "tokens";
    const at::Tensor input = side.input(name + " input", {1, tokens, inputs}, side.dtype);
    side.output(name,
                side.ops.run(Linear{.input = input, .weight = weight, .precision = side.matmul}));
  }
}

void compact_experts(Side& side) {
  const int64_t count = side.between(1, 6);
  const int64_t tokens = side.between(1, side.flag() ? 1 : 90);
  const int64_t width = side.width(200);
  GroupedLinear op{.input = side.input("input", {tokens, width}, side.dtype),
                   .routes = Routes::to(side.ids({tokens, 2}, count + 1), count),
                   .gathers = true};
  for (const char* name : {"gate", "up"}) {
    op.weights.push_back(
        side.compact_parameter(name, {count, side.width(80), width}, 1 / std::sqrt(width)));
  }
  side.output("output", side.ops.run(op));
}

void weighted_sums(Side& side) {
  WeightedSums op{.skip = side.scalar(side.between(0, 3) == 0 ? 1 : 0, at::kBool)};
  for (const int64_t most : {99, 999}) {
    const Shape shape{side.between(1, 30), side.width(most)};
    const auto any = [&] { return stored_somehow(side, side.normal(shape), Packing::root8); };
    const Stored first = any();
    const Stored target = side.flag() ? first : any();
    const Noise noise{7, side.scalar(3, at::kLong), side.between(0, 999), NoiseFor::first_moment};
    op.entries.push_back({target, first, side.flag() ? any() : Stored(),
                          side.flag() ? side.scalar(0.9) : at::Tensor(), side.scalar(-0.3),
                          target.packing != Packing::none || side.flag() ? noise : Noise()});
  }
  side.ops.run(op);
  for (size_t index = 0; index < op.entries.size(); ++index) {
    side.record(std::to_string(index), op.entries[index].target.values());
  }
}

void compact_adamw(Side& side) {
  AdamWUpdate op{.beta1 = 0.8,
                 .beta2 = 0.9,
                 .eps = 0.1,
                 .learning_rate = side.scalar(0.5),
                 .gradient_multiplier = side.scalar(0.7),
                 .count = side.scalar(static_cast<double>(side.between(1, 30)), at::kLong),
                 .skip = side.scalar(side.between(0, 5) == 0 ? 1 : 0, at::kBool)};
  for (const int64_t most : {99, 999}) {
    const Shape shape{side.between(1, 30), side.width(most)};
    Parameter* weight = side.parameter(std::to_string(most), shape);
    const at::ScalarType dtype =
        side.dtype != at::kFloat && side.flag() ? at::kBFloat16 : at::kFloat;
    weight->hold_once(dtype, dtype);
    weight->bind(weight->master().to(dtype), weight->gradient().to(dtype));
    weight->gradient().copy_(side.normal(shape));
    op.entries.push_back({weight, stored_somehow(side, side.normal(shape), Packing::root8).tensor,
                          stored_somehow(side, side.uniform(shape), Packing::fourth_root8).tensor,
                          0.3});
  }
  side.ops.run(op);
  for (const AdamWUpdate::Entry& entry : op.entries) {
    const std::string& name = entry.parameter->name();
    side.record(name, entry.parameter->master());
    side.record(name + " exp_avg", entry.first_moment().values());
    side.record(name + " exp_avg_sq", entry.second_moment().values());
    side.record(name + " norm", side.ops.run(SquaredNorms{{entry.parameter->gradient()}}));
  }
}

}  // namespace trainer::sdk::scenarios
