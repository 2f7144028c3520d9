// Watches a launcher's workers, and forwards the signals that are meant for them.
#pragma once

#include <csignal>
#include <functional>
#include <vector>

#include "launch/children.h"
#include "launch/launcher.h"
#include "observe/events.h"

namespace trainer {

/// A process has one supervisor, on its main thread.
class Supervisor {
 public:
  Supervisor(const Launch& job, Address store);

  /// Ends a sleep. Any thread may call it.
  static void wake();
  /// Returns the signal that ended the sleep if it is one to forward, and otherwise 0.
  static int sleep(double seconds);

  /// `tell` is called at the end of the grace period, and at a second SIGINT.
  void on_failure(std::function<void(const Failure&)> tell) { tell_ = std::move(tell); }

  WorkerRole role_for(int local_rank) const;
  /// The new worker gets the stop signal too, if one has come.
  void start_worker(const WorkerRole& role);
  bool any_running() const { return children_.any_running(); }
  /// Sleeps until woken, passes a signal on, and returns the workers that have ended.
  std::vector<Children::Ending> watch();

  void kill_worker(int pid) const { children_.signal(SIGKILL, pid); }
  /// The workers have heard of the end too, and get about that long to exit by themselves.
  void end_workers(double patience_seconds);

 private:
  double grace_left() const;
  void pass_on(int number);
  void kill_workers();
  void await_workers(double seconds);

  const Launch& job_;
  Address store_;
  double began_ = unix_seconds();
  std::vector<int> passed_signals_;
  std::function<void(const Failure&)> tell_;
  Children children_;
  int first_signal_ = 0;
  Stopwatch since_signal_;
};

}  // namespace trainer
