// What a checkpoint records about itself, so that retention decides the same after any restart.
#pragma once

#include <trainer/api/state.h>
#include <trainer/sdk/checkpoint/retention.h>

namespace trainer::sdk {

/// The step at which the run first began.
int64_t first_step_in(const StateScalars& scalars);

/// Records `is_interim` and `stands_in_after`, where they are not the usual.
void put_marks(StateScalars& scalars, const Retention::Checkpoint& checkpoint);
/// Fills in those two, and `is_initial`.
void read_marks(const StateScalars& scalars, Retention::Checkpoint& checkpoint);

}  // namespace trainer::sdk
