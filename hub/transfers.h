// Runs requests side by side, and lets Ctrl-C end them.
#pragma once

#include <cstddef>
#include <functional>

namespace trainer::hub {

/// Whoever waits calls it at least once a second. It throws when the work is to end.
using Pulse = std::function<void()>;

/// Calls `transfer` with each number below `count`, several at a time, and throws what the first to
/// fail threw. SIGINT, SIGTERM and SIGHUP end the process meanwhile, unless they are ignored.
void run_transfers(size_t count, const std::function<void(size_t, const Pulse&)>& transfer);

/// Sleeps, with a pulse.
void wait_for(double seconds, const Pulse& pulse);

}  // namespace trainer::hub
