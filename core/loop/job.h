// A run that is ready to train, as the loop and its helpers see it.
#pragma once

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "loop/journal.h"
#include "loop/save_monitor.h"
#include "loop/stop_request.h"
#include "mesh/agree.h"
#include "objective/objective_runner.h"
#include "objective/tasks.h"
#include "restore/live_state.h"
#include "state/run_state.h"
#include "world/worker.h"

namespace trainer {

enum class Ending {
  finished,
  /// An evaluation has met `eval.target_loss`.
  target,
  /// The run stopped early, and the step that it reached is saved.
  preempted,
  /// The workers of an elastic run are to change.
  regroups,
  failed,
};

inline bool is_final(Ending ending) {
  return ending == Ending::finished || ending == Ending::target;
}

struct Job {
  Assembly* assembly = nullptr;
  const Dataset* training = nullptr;
  /// This is null if there is no validation set.
  const Dataset* validation_set = nullptr;
  const Tasks* tasks = nullptr;
  /// This is null if the loss is the model's own.
  ObjectiveRunner* objective = nullptr;
  /// The loop keeps its progress up to date.
  RunRecord* record = nullptr;
  LiveState* state = nullptr;
  SaveMonitor* saves = nullptr;
  StopRequest* stop = nullptr;
  const RunFolder* folder = nullptr;
  Journal* journal = nullptr;
  Worker* worker = nullptr;
  /// Whether to save before the first step.
  bool saves_at_once = false;

  /// Whether the run has taken its last step, or has met `eval.target_loss`.
  bool has_ended() const;
  double loss_scale() const;
  /// Every worker calls it.
  Agreement agree(const Agreement& mine) const;

  /// The tiers that this worker would save now. `requested` is for a save that was asked for.
  TierSet tiers_due(bool preempted, bool requested = false) const;
  void save(TierSet tiers, bool preempted) const;
  /// Throws a JointFailure if the workers have agreed that a save failed.
  void check_saves(const Agreement& agreed) const;

  /// Call it once the last save is durable. Throws a JointFailure if the run ends with no result.
  Ending ending(bool preempted) const;
};

}  // namespace trainer
