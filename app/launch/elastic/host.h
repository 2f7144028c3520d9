#pragma once

#include "launch/launcher.h"
#include "launch/supervisor.h"
#include "world/store_client.h"

namespace trainer::elastic {

/// A launcher's part in an elastic run: it starts and kills workers as the registrar says, which on
/// the first host it also serves. Returns once its workers have ended.
ExitCode keep_seats_filled(const Launch& job, StoreClient& launchers, const Address& store,
                           Supervisor& supervisor);

}  // namespace trainer::elastic
