// Lets a signal ask a running job for a checkpoint.
#pragma once

#include <trainer/api/options.h>

namespace trainer {

/// Makes SIGUSR1 a request for a checkpoint for the rest of the process's life, unless it is one of
/// `run.stop_signals`.
void listen_for_save_signal(const Options& run);

/// Whether a request has come since the last call.
bool take_save_request();

}  // namespace trainer
