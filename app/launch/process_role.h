// What part a process has in its run, from its flags and from the variables of whatever started it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "net/sockets.h"
#include "world/role.h"

namespace trainer {

struct LaunchFlags {
  /// The number of workers on this host.
  std::optional<int> workers;
  std::optional<int> nodes;
  std::optional<int> node_rank;
  std::optional<Address> rendezvous;
};

/// Starts and supervises the workers of one host.
struct LauncherRole {
  int workers = 1;
  int nodes = 1;
  int node_rank = 0;
  Address rendezvous{private_host, 0};
  /// Whether all launchers write to one log, so that only one of them is to report a failure.
  bool shares_console = false;

  /// The flags that all hosts must share.
  std::string shape() const;
};

/// The entry of the environment with which a launcher hands a worker its role.
std::string as_variable(const WorkerRole& role);

using ProcessRole = std::variant<WorkerRole, LauncherRole>;

/// Throws a Refusal if flags and variables do not fit together. One worker gets a launcher only
/// if `--workers` is given and `wants_launcher` says so.
ProcessRole find_role(const LaunchFlags& flags, const std::function<bool()>& wants_launcher);

}  // namespace trainer
