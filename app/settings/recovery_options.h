// Checks the options with which a run recovers from lost workers and from divergence.
#pragma once

#include "config/configuration.h"

namespace trainer {

/// Refuses the recovery options that would have no effect.
void check_recovery_options(Configuration& configuration);

/// Returns the workers per replica in a run with that many. Refuses a minimum it cannot reach.
int replica_size_of(Configuration& configuration, int workers);

/// Refuses `elastic.enabled` without a launcher.
void require_launcher(const Options& elastic, bool has_launcher);

}  // namespace trainer
