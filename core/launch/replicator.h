// The service beside a checkpointer whose workers write only locally.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include <trainer/api/checkpointer.h>
#include <trainer/api/replicated.h>

#include "launch/role.h"

namespace trainer {

/// Keeps calling `back_up` on a thread of its own, until it is destroyed.
class Backups {
 public:
  Backups(const Replicated& checkpointer, std::string briefing);

 private:
  std::jthread thread_;
};

/// In a launcher, so that it outlives any worker. It does nothing until a worker has briefed it.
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

/// Throws a Refusal if the checkpointer, which may be null, needs a replicator that it cannot have.
void check_replicator(const WorkerRole& role, Checkpointer* checkpointer);
/// After the checkpointer's `start`. Briefs the launcher's replicator, or for a worker that is
/// alone returns its own. Null otherwise.
std::unique_ptr<Backups> start_replication(const WorkerRole& role, Checkpointer& checkpointer);

}  // namespace trainer
