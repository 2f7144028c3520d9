#include <trainer/sdk/conformance/scenarios.h>

#include "compare.h"

namespace trainer::testing {

TEST_CASE("each op of a step agrees with its reference") {
  for (const sdk::scenarios::Case& each : sdk::scenarios::of_training()) {
    SUBCASE(each.name.c_str()) {
      compare_with_reference(each.rounds, each.scenario);
    }
  }
}

TEST_CASE("the features of the families of models agree with their references") {
  for (const sdk::scenarios::Case& each : sdk::scenarios::of_model_families()) {
    SUBCASE(each.name.c_str()) {
      compare_with_reference(each.rounds, each.scenario);
    }
  }
}

TEST_CASE("packed weights, bf16 masters and compact state agree with their references") {
  for (const sdk::scenarios::Case& each : sdk::scenarios::of_compact_formats()) {
    SUBCASE(each.name.c_str()) {
      compare_with_reference(each.rounds, each.scenario);
    }
  }
}

// Nothing is computed, so even a trial in fp32, with its small tolerance, must round alike.
TEST_CASE("stochastic rounding has the bits of the reference") {
  compare_with_reference(4, [](sdk::Side& side) {
    using enum sdk::NoiseFor;
    const at::Tensor values = side.uniform({3, side.width(200)}).square();
    for (const sdk::NoiseFor use : {weight, first_moment, second_moment}) {
      const sdk::Stored target = use == weight ? sdk::Stored{values.to(at::kBFloat16)}
                                               : side.packed(values, sdk::packing_for(use));
      const sdk::Noise noise{0x123456789abcdefU, side.scalar(77, at::kLong), 5000, use};
      side.ops.run(sdk::WeightedSums{{{.target = target,
                                       .first = {use == first_moment ? values.sub(0.3) : values},
                                       .noise = noise}}});
      side.record(std::to_string(static_cast<int>(use)), target.values());
    }
  });
}

}  // namespace trainer::testing
