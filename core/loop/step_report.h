// The events that tell of a step.
#pragma once

#include <cstdint>
#include <optional>

#include "assembly/assembly.h"
#include "loop/stepper.h"
#include "observe/events.h"

namespace trainer {

class StepReport {
 public:
  struct Times {
    double seconds = 0;
    /// For saves and snapshots.
    double stall_seconds = 0;
  };

  explicit StepReport(const Assembly& assembly);

  /// `earlier_updates` were applied before it.
  Event step_event(const StepResult& result, int64_t earlier_updates, const Times& times) const;
  /// Nothing without `log.norms`.
  std::optional<Event> norms_event(const StepResult& result) const;
  /// Every worker calls it. Nothing if no transform has anything to say.
  std::optional<Event> summary_event(int64_t step) const;
  /// The peak so far.
  Event memory_event(int64_t step) const;

 private:
  const Assembly* assembly_;
  double flops_per_row_;
};

}  // namespace trainer
