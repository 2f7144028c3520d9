// Turns `run.stop_signals` and `run.time_limit_seconds` into a request to stop between steps.
#pragma once

#include <optional>
#include <thread>

#include <trainer/api/options.h>

#include "observe/events.h"
#include "world/stop_signals.h"
#include "world/worker.h"

namespace trainer {

/// The signals are handled while this object lives. Another SIGINT, a second or more later, ends
/// the process at once, and so does the end of `run.grace_seconds`.
class StopRequest {
 public:
  StopRequest(const Options& run, Worker& worker);
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest();

  // Each logs the cause when it first returns true.
  bool signalled();
  /// Whether a signal has come, or the time is up.
  bool arrived();
  /// The Unix seconds at which the first signal came, if one has.
  std::optional<double> signalled_at() const;
  /// Call it once all is saved, so that the end of the grace period is no longer a failure.
  void lift_grace() { grace_keeper_ = {}; }

 private:
  SignalActions replaced_;
  std::optional<double> time_limit_;
  Stopwatch running_;
  bool signalled_ = false;
  bool out_of_time_ = false;
  std::jthread grace_keeper_;
};

}  // namespace trainer
