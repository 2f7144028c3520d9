#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launch/exit_code.h"
#include "launch/failure.h"
#include "launch/role.h"
#include "launch/world.h"
#include "observe/logging.h"

namespace trainer {

/// This process as one of a run's workers, or as its only one: how it joins, fails and ends.
///
/// When any worker fails, the waits of the others throw. One that is busy or stuck, and so has not
/// reached `end` in the failure's patience, is abandoned.
class Worker {
 public:
  Worker(const WorkerRole& role, double timeout_seconds, Logging& logging);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  World& world() const;
  /// Rank 0 writes the run folder, the log and the results.
  bool leads() const { return world().rank() == 0; }
  bool has_launcher() const;

  /// A failure of this worker's own, marked with its rank where there are others.
  Failure own_failure(const std::string& reason, bool refused = false) const;
  /// Tells the others. Returns the first failure of the run, which may be another.
  Failure fail(const Failure& failure);

  /// For a thread other than the main one: fails, reports, and ends the process without unwinding.
  [[noreturn]] void abandon(const Failure& failure);
  /// What `abandon` calls first. Once this returns, the earlier function is no longer running.
  void set_last_words(std::function<void(const Failure&)> last_words);

  /// Logs what the other workers have warned of so far.
  void hear_others();
  /// Waits until every worker has done its work, so that they end alike.
  void finish();
  /// Reports the failure, if there was one, and then takes the exit code from it. One of several
  /// workers does not return, because their threads never end.
  ExitCode end(ExitCode code);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

/// Runs no destructor, and so suits a process with threads that are still waiting.
[[noreturn]] void exit_now(ExitCode code, Logging& logging);

}  // namespace trainer
