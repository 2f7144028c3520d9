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

}  // namespace trainer::testing
