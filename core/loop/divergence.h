// When a run has diverged, and what going back then does.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <trainer/api/options.h>

#include "loop/joint_failure.h"
#include "loop/run_state.h"
#include "plan/batch_sizes.h"

namespace trainer {

class Divergence : public JointFailure {
 public:
  /// `cause` is the message without its remedy.
  Divergence(std::string cause, const std::string& remedy, std::string tensor, bool may_be_the_rows)
      : JointFailure(cause + "; " + remedy, std::move(tensor)),
        cause_(std::move(cause)),
        may_be_the_rows_(may_be_the_rows) {}

  const std::string& cause() const { return cause_; }
  /// It showed in the loss of the step's own rows, so the state before that step may be sound.
  bool may_be_the_rows() const { return may_be_the_rows_; }

 private:
  std::string cause_;
  bool may_be_the_rows_;
};

inline bool rolls_back(const Options& run) {
  return run.is("on_divergence", "rollback");
}

/// Takes a finite loss into the running mean, unless it is a spike; then it says so in words.
std::string find_spike(double loss, int64_t step, const Options& run, Progress& progress);

/// What to do about a divergence. At first only the step's own rows are blamed, which needs no more
/// than the latest snapshot. If that does not get the run past the step, it goes back to the one
/// before, and passes over all the rows since. If not even one step can be taken from there, it
/// goes back to a checkpoint.
class Rollback {
 public:
  /// `reached` counts the step at fault and its rows. The snapshots come oldest first. Throws a
  /// JointFailure at `run.max_rollbacks`.
  Rollback(const Divergence& divergence, const Progress& reached,
           std::span<const int64_t> snapshots, std::optional<int64_t> earlier_checkpoint,
           const Options& run);

  int64_t to_step() const { return to_step_; }
  bool blames_one_step() const { return blames_one_step_; }

  /// Notes the skip in the progress of that snapshot. Returns the first row that is passed over;
  /// they end at `reached.next_row`.
  int64_t apply_to(Progress& restored, const BatchSizes& sizes) const;

 private:
  Progress reached_;
  bool blames_one_step_;
  int64_t to_step_;
};

}  // namespace trainer
