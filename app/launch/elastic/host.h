// A launcher's part in an elastic run.
#pragma once

#include "launch/launcher.h"
#include "launch/supervisor.h"
#include "world/store_client.h"

namespace trainer::elastic {

/// Starts and kills workers as the registrar says, and on the first host also serves the registrar.
/// Returns once this host's workers have ended.
ExitCode keep_seats_filled(const Launch& job, StoreClient& launchers, const Address& store,
                           Supervisor& supervisor);

}  // namespace trainer::elastic
