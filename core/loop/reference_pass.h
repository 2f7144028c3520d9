// Before the first step, computes the reference for all the records that the run has yet to meet.
#pragma once

#include "loop/job.h"

namespace trainer {

/// Every worker calls it. Returns false if a stop has cut it short.
bool compute_reference(const Job& job);

}  // namespace trainer
