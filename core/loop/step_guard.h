// Checks each finished step and evaluation: it counts skipped updates, and detects divergence.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "loop/job.h"
#include "loop/stepper.h"

namespace trainer {

/// Both checks throw a Divergence, on every worker alike.
class StepGuard {
 public:
  StepGuard(const Job& job, Stepper& stepper);

  /// Counts the step in the run's progress. Unless `is_agreed`, the other workers may be gone, so
  /// the step is not repeated to find where a fault begins.
  void accept(const StepResult& result, bool is_agreed);
  /// `evaluate` repeats the evaluation, if its loss is not finite.
  void check_evaluation(double loss, const std::function<void()>& evaluate);

 private:
  void check_for_spike(double loss, int64_t step);
  void count_skip(const StepResult& result, bool is_agreed);
  std::string whereabouts(const StepResult& result, bool is_agreed);
  bool is_fatal(double loss) const;
  std::string not_finite(std::string_view which, int64_t step) const;
  [[noreturn]] void diverge(const std::string& cause, int64_t step, const std::string& tensor,
                            bool may_be_the_batch);

  const Assembly& assembly_;
  const Options& run_;
  Progress& progress_;
  Stepper& stepper_;
};

}  // namespace trainer
