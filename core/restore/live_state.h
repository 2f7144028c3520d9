// The state that a worker trains, and its snapshots.
#pragma once

#include <exception>
#include <filesystem>
#include <vector>

#include "assembly/assembly.h"
#include "restore/fill_state.h"
#include "restore/memory_tier.h"

namespace trainer {

class LiveState {
 public:
  /// Marks the state as torn from `begin` to the end of its scope. If an exception ends the scope,
  /// the mark stays.
  class Change {
   public:
    Change(LiveState& state, bool begins_now) : state_(&state) { state.set_torn(begins_now); }
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change() { state_->is_torn_ = state_->is_torn_ && std::uncaught_exceptions() > 0; }

    void begin() { state_->set_torn(true); }

   private:
    LiveState* state_;
  };

  /// The arrays must be filled already.
  LiveState(Assembly& assembly, RunRecord& record, MemoryTier& snapshots);

  const std::vector<StateArray>& arrays() const { return arrays_; }
  StateScalars scalars() const;

  /// While the state is torn, the arrays do not match any step of the record.
  void set_torn(bool is_torn) { is_torn_ = is_torn; }

  bool is_snapshot_due(int64_t step) const;
  void snapshot();
  /// Call it before the first step. It replaces all other snapshots, which a new worker lacks.
  void first_snapshot();
  /// Call it before the model is destroyed. It adds a snapshot unless the state is torn.
  void last_snapshot();

  std::vector<int64_t> snapshot_steps() const { return snapshots_->steps(); }
  /// Every worker calls it, with the step of one of its snapshots.
  void go_back_to(int64_t step);

  /// Lists the run's persistent checkpoints that are older than every snapshot, oldest first. Every
  /// worker calls it, once its saves have ended.
  std::vector<StoredCheckpoint> checkpoints_before_snapshots(
      const std::filesystem::path& run_dir) const;
  void go_back_to(const StoredCheckpoint& checkpoint);

 private:
  void restore(CheckpointReader& reader, Holders holders, const std::filesystem::path& source);
  void take(size_t most);

  Assembly* assembly_;
  RunRecord* record_;
  MemoryTier* snapshots_;
  std::vector<StateArray> arrays_;
  /// The number of snapshots to keep, which is 0 if the run takes none.
  size_t kept_;
  bool is_torn_ = false;
};

}  // namespace trainer
