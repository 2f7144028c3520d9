// The service beside a checkpointer whose workers write only locally.
#pragma once

#include <functional>
#include <memory>

#include <trainer/api/checkpointer.h>

#include "launch/process_role.h"

namespace trainer {

/// It runs in a launcher, so that it outlives any worker. It idles until a worker has briefed it.
class Replicator {
 public:
  /// `create` makes the run's checkpointer, which lives until the process ends.
  Replicator(const LauncherRole& role, const Address& store, std::function<Checkpointer&()> create);

  /// Lets the backup that is under way end, for that long at most.
  void finish(double seconds);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace trainer
