// This process as one of a run's workers, or as its only one: how it joins, fails and ends.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "observe/logging.h"
#include "world/distributed_world.h"
#include "world/elastic/notice.h"
#include "world/elastic/seat.h"
#include "world/exit_code.h"
#include "world/failure.h"
#include "world/relay.h"
#include "world/role.h"
#include "world/world.h"

namespace trainer {

/// When any worker fails, the waits of the others throw. A worker that is busy or stuck, and so has
/// not reached `end` within the failure's `patience_seconds`, is abandoned.
class Worker {
 public:
  Worker(const WorkerRole& role, double timeout_seconds, Logging& logging);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  const WorkerRole& role() const { return role_; }
  /// In an elastic run, the world is valid from one `join` to the next.
  World& world() const { return world_ ? *world_ : solo_world(); }
  /// Rank 0 writes the run folder, the log and the results.
  bool leads() const { return world().rank() == 0; }

  // These matter only in an elastic run.

  /// Leaves its generation, and waits to be in the next. Ends the process if the run is over.
  elastic::Formation join(int replica_size, bool has_state,
                          const std::function<bool()>& is_to_stop);
  /// Tells the registrar that this generation has begun to train.
  void note_running(const std::filesystem::path& run_dir);
  void note_step(int64_t step);
  bool others_wait_to_join() const { return seat_ && seat_->others_wait(); }
  /// Unless it is empty, this generation is only to save, and then fail for this reason.
  const std::string& final_failure() const { return formation_.final_failure; }
  /// Whether its generation is broken, and the run is not.
  bool must_regroup() const;
  /// Whether the worker should `join` again after this error; if not, the run fails. Where only
  /// this worker is at fault, the process ends here, and the others continue.
  bool survives(const std::string& reason, bool is_refusal);
  /// Reports that this generation has ended the run. Returns false if it breaks before all know.
  bool conclude(ExitCode code);

  /// A failure of this worker's own, marked with its rank where there are others.
  Failure own_failure(const std::string& reason, bool refused = false) const;
  /// Tells the others. Returns the first failure of the run, which may be another.
  Failure fail(const Failure& failure);

  /// For a thread other than the main one: fails, reports, and ends the process without unwinding.
  [[noreturn]] void abandon(const Failure& failure);
  /// Sets what `abandon` calls first. Once this returns, the earlier function is not running.
  void set_last_words(std::function<void(const Failure&)> last_words);

  /// Logs what the other workers have warned of so far.
  void hear_others();
  /// Waits until every worker has done its work, so that they end alike.
  void finish();
  /// Reports the failure, if there was one, and then takes the exit code from it. One of several
  /// workers does not return, because their threads never end.
  ExitCode end(ExitCode code);

 private:
  std::optional<Failure> first_failure();
  void report(const Failure& first);

  WorkerRole role_;
  double timeout_seconds_;
  Logging* logging_;
  // Both are absent for a worker that is alone. In an elastic run they change, so only the main
  // thread uses them.
  std::unique_ptr<DistributedWorld> world_;
  std::optional<Relay> relay_;

  std::optional<elastic::Seat> seat_;
  elastic::Formation formation_;
  bool had_state_ = false;

  std::mutex failure_mutex_;
  std::optional<Failure> failure_;
  bool finished_ = false;
  std::mutex last_words_mutex_;
  std::function<void(const Failure&)> last_words_;
  std::once_flag reported_;
};

/// Runs no destructor, and so suits a process with threads that are still waiting.
[[noreturn]] void exit_now(ExitCode code, Logging& logging);

}  // namespace trainer
