#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "config/configuration.h"
#include "plan/batch_sizes.h"

namespace trainer {

/// Where a run ends, and after which steps it is evaluated. Repeating a command changes neither.
class RunLength {
 public:
  /// `first_step` is that at which the run first began, and `data_rows` are those of one pass, if
  /// the data has an end. Throws a Refusal if the options leave no step.
  RunLength(Configuration& configuration, int64_t first_step, std::optional<int64_t> data_rows);

  /// Gives `run.steps` its default, if no end is given.
  static void resolve_default(Options& run);
  static bool counts_epochs(Configuration& configuration);
  /// Whether any step but the last is evaluated.
  static bool evaluates_on_the_way(const Options& eval) { return eval.value("every") != Value(0); }

  int64_t last_step() const { return last_step_; }
  bool evaluates(int64_t step) const;
  /// By the metrics of a step's evaluation, which are empty if it had none.
  bool reaches_target(const std::map<std::string, double>& evaluation) const;
  bool has_ended(int64_t step, const std::map<std::string, double>& evaluation) const {
    return step >= last_step_ || reaches_target(evaluation);
  }
  /// For a run that has ended at this step.
  std::string how_to_go_on(int64_t step) const {
    return step >= last_step_ ? "raise run." + limit_ : "lower eval.target_loss";
  }

 private:
  void end_by(const char* option, int64_t step);

  const Options* eval_;
  BatchSizes sizes_;
  int64_t rows_before_;
  /// 0 if nothing counts in epochs.
  int64_t epoch_rows_ = 0;
  int64_t last_step_ = INT64_MAX;
  /// The option that sets it.
  std::string limit_;
};

}  // namespace trainer
