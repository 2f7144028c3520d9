// A worker's place in its run, and how it reaches the other workers.
#pragma once

#include <cstdint>

#include "net/sockets.h"
#include "observe/events.h"

namespace trainer {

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

  // These are set in an elastic run. The registrar is on the store's host.
  uint16_t registrar_port = 0;
  double longest_silence_seconds = 0;
  /// An open copy of the configuration file as it was at the start, for workers that join late.
  int configuration_copy = -1;

  bool has_launcher() const { return store_owner == StoreOwner::launcher && store.port != 0; }
  bool is_elastic() const { return registrar_port != 0; }
};

}  // namespace trainer
