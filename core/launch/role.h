// What part a process has in its run, from its flags and from the variables of whatever started it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "launch/sockets.h"
#include "observe/events.h"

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
  Address rendezvous{private_host, 0};
  /// Whether all launchers write to one log, so that only one of them is to report a failure.
  bool shares_console = false;

  /// The flags that all hosts must share.
  std::string shape() const;
};

struct WorkerRole {
  enum class StoreOwner { launcher, torchrun, rank_0 };

  int rank = 0;
  int workers = 1;
  int local_rank = 0;
  int local_workers = 1;
  Address store;
  StoreOwner store_owner = StoreOwner::launcher;
  /// The Unix seconds at which the command was given.
  double began = unix_seconds();

  // Of an elastic run. The registrar is on the store's host.
  uint16_t registrar_port = 0;
  double longest_silence_seconds = 0;
  /// An open copy of the configuration file as it was then, which a late worker is to read too.
  int configuration_copy = -1;

  bool has_launcher() const { return store_owner == StoreOwner::launcher && store.port != 0; }
  bool is_elastic() const { return registrar_port != 0; }

  /// The entry of the environment with which a launcher hands it to a worker.
  std::string as_variable() const;
};

using ProcessRole = std::variant<WorkerRole, LauncherRole>;

/// Throws a Refusal if flags and variables do not fit together. One worker gets a launcher only
/// if `--workers` is given and `wants_launcher` says so.
ProcessRole find_role(const LaunchFlags& flags, const std::function<bool()>& wants_launcher);

}  // namespace trainer
