// The evaluations that a run makes while it trains.
#pragma once

#include "inspect/debugger.h"
#include "loop/step_guard.h"

namespace trainer {

class Validation {
 public:
  Validation(const Job& job, StepGuard& guard, Debugger& debugger)
      : job_(job), guard_(guard), debugger_(debugger), first_step_(job.record->progress.step) {}

  /// Evaluates the current step, and puts the metrics into the log and the job's record. Returns
  /// false if a request to stop has cut it short.
  bool run() const;

 private:
  const Job& job_;
  StepGuard& guard_;
  Debugger& debugger_;
  int64_t first_step_;
};

}  // namespace trainer
