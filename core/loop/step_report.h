// The events that the loop logs about its steps: their numbers, times, memory and traffic.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "loop/job.h"
#include "loop/stepper.h"
#include "observe/events.h"

namespace trainer {

class StepReport {
 public:
  explicit StepReport(const Job& job);

  /// Runs `wait`, and counts its time in the next `stall_seconds`.
  void stall(std::string_view what, const std::function<void()>& wait);
  /// Leaves what has just happened, such as an evaluation, out of the next step's time.
  void restart_clock() { clock_.restart(); }

  /// Call it before the run's progress counts the step. For `is_agreed`, see Journal::note_result.
  void log_step(const StepResult& result, bool is_agreed);
  /// Logs what the transforms have to say, if anything. Every worker calls it.
  void log_summaries(int64_t step) const;
  /// Says why this worker stops, unless it had the signal itself.
  void log_stop() const;
  void log_end() const;

 private:
  Event step_event(const StepResult& result);
  Event norms_event(const StepResult& result) const;
  Event memory_event(int64_t step) const;

  const Job* job_;
  const Assembly* assembly_;
  Events* events_;
  /// The step at which this loop began.
  int64_t first_step_;
  /// Runs on from one step into the next, so that `tokens_per_second` misses no time.
  Stopwatch clock_;
  double stall_seconds_ = 0;
};

}  // namespace trainer
