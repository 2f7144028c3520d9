// Where a run ends, and after which steps it is evaluated. Repeating a command changes neither.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "config/configuration.h"
#include "plan/batch_sizes.h"

namespace trainer {

class RunLength {
 public:
  /// `first_step` is the step at which the run first began. `dataset_size` counts the sequences of
  /// one epoch, if the data has an end. For `rows_short`, see Progress. Throws a Refusal if the
  /// options leave no step.
  RunLength(Configuration& configuration, int64_t first_step, std::optional<int64_t> dataset_size,
            int64_t rows_short = 0);

  /// Gives the run's end and its evaluations their defaults, where they have no value yet.
  static void resolve_defaults(Configuration& configuration);
  static bool counts_epochs(Configuration& configuration);
  /// Whether any step but the last is evaluated.
  static bool evaluates_on_the_way(const Options& eval) {
    return eval.has("every") && eval.value("every") != Value(0);
  }

  /// Ends the run at this step, which reaches `run.tokens`, unless another end comes first.
  void end_by_budget(int64_t step);
  /// The step given to `end_by_budget`, or 0.
  int64_t budget_step() const { return budget_step_; }

  int64_t last_step() const { return last_step_; }
  /// A last step that ends the epochs takes only the sequences that are left of them.
  int64_t last_batch_size() const { return sizes_.of(last_step_) - last_step_lacks_; }
  int64_t last_step_lacks() const { return last_step_lacks_; }
  /// Whether an epoch ends at a step after `after`, up to and including `last`.
  bool ends_epoch_in(int64_t after, int64_t last) const;
  bool evaluates(int64_t step) const;
  /// `evaluation` holds the metrics of a step's evaluation, and is empty if the step had none.
  bool reaches_target(const std::map<std::string, double>& evaluation) const;
  bool has_ended(int64_t step, const std::map<std::string, double>& evaluation) const {
    return step >= last_step_ || reaches_target(evaluation);
  }
  /// Returns advice on how to train further, for a run that has ended at this step.
  std::string how_to_extend(int64_t step) const {
    return step >= last_step_ ? "raise run." + limit_ : "lower eval.target_loss";
  }

 private:
  void end_by(const char* option, int64_t step);
  void end_by_epochs(double epochs);
  int64_t epochs_through(int64_t step) const;

  const Options* eval_;
  BatchSizes sizes_;
  int64_t sequences_before_;
  /// This is 0 if no option counts in epochs.
  int64_t epoch_size_ = 0;
  /// As in Model Zoo: an epoch ends with the last step that fits into it, and no step is short.
  bool has_whole_batches_ = false;
  int64_t last_step_ = INT64_MAX;
  int64_t last_step_lacks_ = 0;
  int64_t budget_step_ = 0;
  /// The option that sets the last step.
  std::string limit_;
};

}  // namespace trainer
