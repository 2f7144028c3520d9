// Lets the workers that torchrun has started find the run's own store.
#pragma once

#include "net/sockets.h"
#include "world/role.h"

namespace trainer {

/// torchrun's store is open to anybody, so rank 0 serves the run's own, and only its address goes
/// through torchrun's. Every worker calls this, and gets that address.
Address meet_through_torchrun(const WorkerRole& role, double timeout_seconds);

}  // namespace trainer
