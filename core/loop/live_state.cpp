#include "loop/live_state.h"

#include "loop/divergence.h"
#include "restore/fill_state.h"

namespace trainer {

size_t snapshots_kept(Configuration& configuration) {
  if (rolls_back(configuration.core("run"))) {
    return 2;  // The latest may be ruined already.
  }
  return configuration.core("elastic").boolean("enabled") ? 1 : 0;
}

LiveState::LiveState(Assembly& assembly, RunRecord& record, MemoryTier& snapshots)
    : assembly_(&assembly),
      record_(&record),
      snapshots_(&snapshots),
      arrays_(assembly.state_arrays()),
      kept_(snapshots_kept(assembly.configuration())) {}

StateScalars LiveState::scalars() const {
  return collect_scalars(*record_, assembly_->stateful_components());
}

// Going back to a snapshot from before a checkpoint would set that aside, and it may be the only
// one.
bool LiveState::is_snapshot_due(int64_t step, bool saves) const {
  Configuration& configuration = assembly_->configuration();
  return kept_ > 0 && step < configuration.core("run").integer("steps") &&
         (step % configuration.core("elastic").integer("snapshot_every") == 0 ||
          (saves && rolls_back(configuration.core("run"))));
}

void LiveState::take(size_t most) {
  snapshots_->take(record_->progress.step, {arrays_, scalars()}, most);
}

void LiveState::snapshot() {
  take(kept_);
}

void LiveState::first_snapshot() {
  if (kept_ > 0) {
    take(1);
  }
}

void LiveState::last_snapshot() {
  if (!is_torn_) {
    take(kept_ + 1);
  }
}

void LiveState::go_back_to(int64_t step) {
  const std::unique_ptr<CheckpointReader> snapshot = snapshots_->open(step);
  fill_state(*assembly_, arrays_, snapshot.get(), Holders::each_own);
  restore_components(assembly_->stateful_components(), snapshot->scalars());
  const RunRecord restored = read_record(snapshot->scalars(), memory_tier);
  record_->progress = restored.progress;
  record_->evaluation = restored.evaluation;
  assembly_->start(step, true);
}

}  // namespace trainer
