// Finds the step at which a run reaches `run.tokens`, so that its schedules know their length.
#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/data.h>

#include "config/configuration.h"
#include "state/run_state.h"

namespace trainer {

/// Counts on from `progress`, as though no sequence were skipped, and returns the first step by
/// which the budget is spent. It gives up and returns nothing once that must be after `latest`.
std::optional<int64_t> find_budget_step(Configuration& configuration, const Dataset& training,
                                        const Progress& progress, int64_t latest);

}  // namespace trainer
