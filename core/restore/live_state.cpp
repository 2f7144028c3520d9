#include "restore/live_state.h"

#include "config/recovery.h"
#include "plan/run_length.h"
#include "restore/data_position.h"

namespace trainer {

LiveState::LiveState(Assembly& assembly, RunRecord& record, MemoryTier& snapshots)
    : assembly_(&assembly),
      record_(&record),
      snapshots_(&snapshots),
      arrays_(assembly.state_arrays()),
      kept_(snapshots_kept(assembly.configuration())) {}

StateScalars LiveState::scalars() const {
  return collect_scalars(*record_, assembly_->stateful_components());
}

bool LiveState::is_snapshot_due(int64_t step) const {
  return kept_ > 0 && step < assembly_->length().last_step() &&
         step % assembly_->configuration().core("elastic").integer("snapshot_every") == 0;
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
    take(kept_ + 2);
  }
}

void LiveState::go_back_to(int64_t step) {
  restore(*snapshots_->open(step), Holders::each_own, memory_tier);
}

std::vector<StoredCheckpoint> LiveState::checkpoints_before_snapshots(
    const std::filesystem::path& run_dir) const {
  std::vector<StoredCheckpoint> older;
  if (const Checkpointer* checkpointer = assembly_->checkpointer()) {
    assembly_->world().exchange("saves have ended", "");
    for (const StoredCheckpoint& stored : checkpointer->list(run_dir, record_->id)) {
      if (stored.tier == persistent_tier && stored.step < snapshot_steps().front() &&
          stored.step >= record_->progress.first_step) {
        older.push_back(stored);
      }
    }
  }
  return older;
}

void LiveState::go_back_to(const StoredCheckpoint& checkpoint) {
  const auto reader = assembly_->checkpointer()->open(checkpoint.path);
  if (!reader) {
    throw Damage(checkpoint.path.string() + " is no longer recognised as a checkpoint");
  }
  restore(*reader, Holders::all_alike, checkpoint.path);
}

void LiveState::restore(CheckpointReader& reader, Holders holders,
                        const std::filesystem::path& source) {
  const RunRecord restored = read_record(reader.scalars(), source);
  fill_state(*assembly_, arrays_, &reader, holders);
  restore_components(assembly_->stateful_components(), reader.scalars());
  continue_data(*assembly_, reader.scalars());
  record_->progress = restored.progress;
  record_->evaluation = restored.evaluation;
  assembly_->start(restored.progress.step, true);
}

}  // namespace trainer
