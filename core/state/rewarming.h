// The warm-up of the learning rate in a run that has been extended.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer {

/// A longer run has a longer schedule, whose curve lies elsewhere at the step that the run has
/// reached. This warm-up leads there from the last learning rate.
struct Rewarming {
  /// The number of updates before the warm-up.
  int64_t from = 0;
  /// The length of the warm-up, or 0 if there is none.
  int64_t updates = 0;
  /// For each schedule, its last value as a share of its new curve.
  std::vector<double> shares;

  /// What multiplies a schedule's value in the update that follows `applied` others.
  double factor(size_t schedule, int64_t applied) const {
    if (schedule >= shares.size() || applied < from || applied - from >= updates) {
      return 1;
    }
    const double progress = static_cast<double>(applied - from) / static_cast<double>(updates);
    return shares[schedule] + ((1 - shares[schedule]) * progress);
  }
};

}  // namespace trainer
