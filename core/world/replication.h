// A worker's side of the replicator, which backs up a checkpointer that writes only locally.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include <trainer/api/checkpointer.h>
#include <trainer/api/replicated.h>

#include "net/store.h"
#include "world/role.h"

namespace trainer {

/// The prefix of the keys through which workers brief replicators, and those find each other.
constexpr const char* replicators_prefix = "trainer/replicators";

/// Calls `pass` again and again, and warns of a failure only when the pass before had none.
void repeat_until_stopped(const std::stop_token& stop, std::string_view trouble,
                          const std::function<bool()>& pass);

/// Keeps calling `back_up` on a thread of its own, until it is destroyed.
class Backups {
 public:
  Backups(const Replicated& checkpointer, std::string briefing);

 private:
  std::jthread thread_;
};

/// Throws a Refusal if the checkpointer, which may be null, needs a replicator that it cannot have.
void check_replicator(const WorkerRole& role, Checkpointer* checkpointer);
/// Call it after the checkpointer's `start`. Briefs the launcher's replicator and returns null, or
/// returns the backups that a worker which is alone runs itself.
std::unique_ptr<Backups> start_replication(const WorkerRole& role, Checkpointer& checkpointer);

/// The launcher's end of `start_replication`.
Briefing await_briefing(Store& store, int node_rank);

}  // namespace trainer
