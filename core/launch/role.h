// What part a process has in its run, from its flags and from the variables of whatever started it.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "launch/sockets.h"

namespace trainer {

struct LaunchFlags {
  /// On this host.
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
  Address rendezvous{loopback, 0};
  /// Whether all launchers write to one log, so that only one of them is to report a failure.
  bool shares_console = false;
};

struct WorkerRole {
  enum class StoreOwner { launcher, torchrun, rank_0 };

  int rank = 0;
  int workers = 1;
  int local_rank = 0;
  int local_workers = 1;
  Address store;
  StoreOwner store_owner = StoreOwner::launcher;

  /// The entry of the environment with which a launcher hands it to a worker.
  std::string as_variable() const;
};

using ProcessRole = std::variant<WorkerRole, LauncherRole>;

/// Throws a Refusal if flags and variables do not fit together.
ProcessRole find_role(const LaunchFlags& flags);

}  // namespace trainer
