#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "launch/elastic/membership.h"
#include "launch/process_role.h"
#include "observe/logging.h"

namespace trainer {

struct Launch {
  LauncherRole role;
  /// For each worker: the launcher's own, without the program.
  std::vector<std::string> arguments;
  // These go on to the workers. Any other signal ends the launcher, and them with it.
  std::vector<int> stop_signals;
  std::optional<int> save_signal;

  std::optional<double> grace_seconds;
  double timeout_seconds = 0;

  std::optional<elastic::Rules> elastic;
  /// As for a WorkerRole.
  int configuration_copy = -1;
  /// As for a Replicator.
  std::function<Checkpointer&()> create_checkpointer;
};

/// Meets the other hosts, starts this one's workers and sees them to their end. Exits with the
/// run's code, or throws if it does not get as far as the store.
[[noreturn]] void launch(const Launch& job, Logging& logging);

}  // namespace trainer
