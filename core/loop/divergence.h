// When a run has diverged, and what going back then does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <trainer/api/options.h>

#include "assembly/assembly.h"
#include "config/recovery.h"
#include "loop/joint_failure.h"
#include "state/run_state.h"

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

/// Takes a finite loss into the running mean, unless it is a spike; then it says so in words.
std::string find_spike(double loss, int64_t step, const Options& run, Progress& progress);

/// The earliest step that the run's remaining rollbacks could go back to; nothing if it makes none.
std::optional<int64_t> furthest_return(const Progress& progress, Configuration& configuration);

/// What to do about a divergence. At first only the step's own rows are blamed. If that does not
/// get the run past the step, all the rows since the last multiple but one of
/// `elastic.snapshot_every` are.
///
/// Which rows are passed over follows from the steps alone, and never from what happens to be in
/// memory or on disk. Any earlier state leads to the same bits, by taking the steps between again.
class Rollback {
 public:
  /// `reached` counts the step at fault and its rows. `oldest` is the step of the oldest state that
  /// can be had. Throws a JointFailure at `run.max_rollbacks`.
  Rollback(const Divergence& divergence, const Progress& reached, int64_t oldest,
           Configuration& configuration);

  /// The steps up to this one stay as they were.
  int64_t last_sound_step() const { return last_sound_step_; }
  bool blames_one_step() const { return blames_one_step_; }

  /// Notes the skip in the progress of a state from that step or before. Returns the first row that
  /// is passed over; they end at `reached.next_row`.
  int64_t apply_to(Progress& restored, const Assembly& assembly) const;

 private:
  Progress reached_;
  bool blames_one_step_;
  int64_t last_sound_step_;
};

}  // namespace trainer
