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

}  // namespace trainer::testing
