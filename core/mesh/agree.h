// The decisions of a step that could differ between workers.
#pragma once

#include <trainer/api/checkpointer.h>

namespace trainer {

class Group;

/// What one worker knows, and after `agree` what all of them know. No worker acts on anything
/// else, so they all act alike.
struct Agreement {
  /// A signal came, or the time is up.
  bool stop = false;
  bool save_failed = false;
  TierSet tiers_due = 0;
};

/// ORs the decisions.
Agreement agree(Group& workers, const Agreement& mine);

}  // namespace trainer
