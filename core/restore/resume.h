// Decides whether a run resumes, and from which checkpoint.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "assembly/assembly.h"
#include "config/settings.h"
#include "restore/fill_state.h"
#include "restore/memory_tier.h"
#include "state/run_folder.h"

namespace trainer {

/// An opened checkpoint of the run. All but the reader and the path is the same on every worker.
struct SavedRun {
  /// The path is another host's if this host has no part of the checkpoint.
  StoredCheckpoint stored;
  StateScalars scalars;
  RunRecord record;
  Settings settings;
  /// This is null if this host has no part of the checkpoint, and once that has been restored.
  std::unique_ptr<CheckpointReader> reader;
};

/// Walks the checkpoints of all tiers and hosts, and the snapshots, from the newest back, past
/// those that cannot be had whole. The workers take each step together.
class ResumePoint {
 public:
  /// Follows `run.resume`, if that has changed since the last start.
  ResumePoint(const Assembly& assembly, const RunFolder& folder, const MemoryTier& snapshots);

  /// Returns null if the run starts from the beginning.
  const SavedRun* saved() const { return saved_ ? &*saved_ : nullptr; }
  /// Whether this start follows `run.resume`.
  bool goes_back() const { return goes_back_; }
  /// The newest step that the checkpointer found, usable or not; -1 for none.
  int64_t newest_listed() const { return newest_listed_; }
  bool has_listed_persistent() const { return has_listed_persistent_; }

  /// Fills the state from `saved`. If it cannot, it moves on to the next older checkpoint and
  /// returns nothing, or throws a Refusal with every reason if all are damaged.
  std::optional<FillReport> try_restoring();

  /// Notes in the identity what this start does to the run's history.
  void update(RunIdentity& identity) const;

 private:
  void list_all_hosts();
  void keep_only(int64_t step);
  void refuse_other_runs() const;
  bool open_newest();
  void open_next();
  void skip_newest(const std::string& reason, bool is_damaged);
  void check_forms(const std::vector<StateArray>& arrays) const;

  const Assembly& assembly_;
  World& world_;
  const RunFolder& folder_;
  const MemoryTier& snapshots_;
  const Options& run_;
  bool goes_back_ = false;
  int64_t newest_listed_ = -1;
  bool has_listed_persistent_ = false;
  /// The checkpoints still to try, oldest first. The path is empty where this host has no copy.
  std::vector<StoredCheckpoint> remaining_;
  std::optional<SavedRun> saved_;
  std::string reasons_;
  bool met_damage_ = false;
};

}  // namespace trainer
