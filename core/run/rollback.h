// Chooses the step to which a diverged run goes back, and the sequences that it then skips.
#pragma once

#include <cstdint>

#include "assembly/assembly.h"
#include "loop/divergence.h"

namespace trainer {

/// At first only the step's own batch is blamed for a divergence. If that does not get the run past
/// the step, all the sequences since the last multiple but one of `elastic.snapshot_every` are.
///
/// Which sequences are skipped follows from the steps alone, and never from what happens to be in
/// memory or on disk. Any earlier state leads to the same bits, by taking the steps between again.
class Rollback {
 public:
  /// `reached` counts the step at fault and its batch. `oldest` is the step of the oldest state
  /// that can be had. Throws a JointFailure at `run.max_rollbacks`.
  Rollback(const Divergence& divergence, const Progress& reached, int64_t oldest,
           Configuration& configuration);

  /// The steps up to this one stay as they were.
  int64_t last_sound_step() const { return last_sound_step_; }
  bool blames_one_step() const { return blames_one_step_; }

  /// Notes the skip in the progress of a state from that step or before. Returns the first sequence
  /// that is skipped; the skipped sequences end at `reached.next_row`.
  int64_t apply_to(Progress& restored, const Assembly& assembly) const;

 private:
  Progress reached_;
  bool blames_one_step_;
  int64_t last_sound_step_;
};

}  // namespace trainer
