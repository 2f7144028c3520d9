// The cases that every backend's test shares.
#pragma once

#include <trainer/sdk/conformance/comparison.h>

#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"

namespace trainer::testing {

/// Each test defines this: `check_agreement` for `rounds` seeds, in its backend's precisions.
void compare_with_reference(int rounds, const sdk::Scenario& scenario);

/// Requires that the backend takes every op that `scenario` runs, and agrees with the reference.
inline void check_agreement(const OpTable& table, const sdk::Scenario& scenario,
                            const sdk::Trial& trial) {
  INFO("seed ", trial.seed, " in ", std::string(c10::toString(trial.dtype)));
  const CapturedLog log;
  CHECK(sdk::find_disagreement(table, scenario, trial) == "");
  CHECK(log.text() == "");
}

}  // namespace trainer::testing
