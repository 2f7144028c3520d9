// The one small collective of a step.
#pragma once

#include <trainer/api/checkpointer.h>

namespace trainer {

class Group;

/// What one worker knows, and after `agree` what all of them know. No worker acts on anything
/// else, so they all act alike. A non-finite gradient shows in `squared_norm`.
struct Agreement {
  double loss_sum = 0;
  double squared_norm = 0;
  /// A signal came, or the time is up.
  bool stop = false;
  bool save_failed = false;
  TierSet tiers_due = 0;
};

/// Sums the numbers and ORs the decisions.
Agreement agree(Group& workers, const Agreement& mine);

}  // namespace trainer
