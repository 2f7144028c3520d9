// Checks that the workers of a run, which may be on different hosts, are about to do the same.
// All workers call each together.
#pragma once

#include <string>
#include <string_view>

#include "config/configuration.h"
#include "world/world.h"

namespace trainer {

/// Returns rank 0's `value` on every worker.
std::string from_rank_0(World& world, std::string_view key, const std::string& value);

/// Refuses options that differ from rank 0's, except those that each host may set for itself.
void require_same_options(World& world, const Configuration& configuration);

/// Refuses a worker that does not see `what` as rank 0 does. `seen` describes it to people.
void require_same_files(World& world, std::string_view what, const std::string& seen);

}  // namespace trainer
