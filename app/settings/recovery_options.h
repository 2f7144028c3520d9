// The options with which a run gets over lost workers and divergence.
#pragma once

#include "config/configuration.h"

namespace trainer {

/// Refuses those that would have no effect.
void check_recovery_options(Configuration& configuration);

/// The workers in a replica, of a run with so many. Refuses a minimum that it cannot reach.
int replica_size_of(Configuration& configuration, int workers);

/// Refuses `elastic.enabled` without one.
void require_launcher(const Options& elastic, bool has_launcher);

}  // namespace trainer
