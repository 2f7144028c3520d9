#pragma once

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "loop/journal.h"
#include "loop/saver.h"
#include "loop/stop_request.h"
#include "restore/live_state.h"
#include "state/run_state.h"
#include "world/worker.h"

namespace trainer {

/// A run that is set up, with its state restored or initialised.
struct Job {
  Assembly* assembly = nullptr;
  const Dataset* training = nullptr;
  /// Null if nothing is held out.
  const Dataset* held_out = nullptr;
  /// The loop keeps its progress up to date.
  RunRecord* record = nullptr;
  LiveState* state = nullptr;
  Saver* saver = nullptr;
  StopRequest* stop = nullptr;
  const RunFolder* folder = nullptr;
  Journal* journal = nullptr;
  Worker* worker = nullptr;
  /// Before its first step.
  bool saves_at_once = false;
};

enum class Ending {
  finished,
  /// An evaluation has met `eval.target_loss`.
  target,
  /// It stopped early, and the step that it reached is saved.
  preempted,
  /// The workers of an elastic run are to change.
  regroups,
  failed,
};

inline bool is_final(Ending ending) {
  return ending == Ending::finished || ending == Ending::target;
}

/// Trains to the run's end, to a request to stop, or until workers wait to join. On return every
/// save is durable. If it throws since a worker is lost, the state is torn, or else that of the
/// record.
Ending run_loop(const Job& job);

}  // namespace trainer
