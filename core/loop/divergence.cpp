#include "loop/divergence.h"

#include <algorithm>

namespace trainer {

std::optional<int64_t> furthest_return(const Progress& progress, Configuration& configuration) {
  const Options& run = configuration.core("run");
  if (!rolls_back(run)) {
    return std::nullopt;
  }
  // The first rollback goes back by up to two snapshot periods, and each further one by another.
  const auto periods = static_cast<double>(run.integer("max_rollbacks") - progress.guard.rollbacks);
  const double reach = (periods + 1) * configuration.core("elastic").real("snapshot_every");
  const double step = std::max(0.0, static_cast<double>(progress.step) - reach);
  return std::max(static_cast<int64_t>(step), progress.changed_at);
}

}  // namespace trainer
