#pragma once

#include "net/sockets.h"
#include "world/role.h"

namespace trainer {

/// torchrun's store is open to anybody. So rank 0 serves one of the run's own, and only its address
/// goes through torchrun's. Every worker calls this, and gets that address.
Address meet_through_torchrun(const WorkerRole& role, double timeout_seconds);

}  // namespace trainer
