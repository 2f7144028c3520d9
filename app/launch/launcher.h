// The launcher, which starts and supervises the workers of one host.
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
  /// Each worker gets these arguments: the launcher's own, without the program's name.
  std::vector<std::string> arguments;
  // These signals are forwarded to the workers. Any other ends the launcher, and them with it.
  std::vector<int> stop_signals;
  std::optional<int> save_signal;

  std::optional<double> grace_seconds;
  double timeout_seconds = 0;

  std::optional<elastic::Rules> elastic;
  /// See WorkerRole::configuration_copy.
  int configuration_copy = -1;
  /// See Replicator's constructor.
  std::function<Checkpointer&()> create_checkpointer;
};

/// Meets the other hosts, starts this one's workers and sees them to their end. Exits with the
/// run's code, or throws if it does not get as far as the store.
[[noreturn]] void launch(const Launch& job, Logging& logging);

}  // namespace trainer
