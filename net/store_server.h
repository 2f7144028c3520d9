// The server of the store through which a run's processes meet.
#pragma once

#include "net/sockets.h"

namespace trainer {

/// Serves the store from a thread of this process, for as long as the process lives. Returns where
/// this host finds it. Throws a Refusal if it cannot listen there, or has no secret to ask for.
Address serve_store(const Address& address);

}  // namespace trainer
