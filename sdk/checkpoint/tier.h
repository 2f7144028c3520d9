// One folder of checkpoints. A checkpoint enters it in four steps:
//
//  1. The workers write it under an unfinished name, each its own share, and wait for each other.
//  2. Rank 0, which does all the rest, syncs its files, then its folders.
//  3. It is renamed. This is the commit: nothing else marks a checkpoint as whole.
//  4. The tier's folder is synced, and only then may an older checkpoint go.
//
// It leaves the opposite way, by taking the unfinished name before anything in it is removed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/checkpoint/retention.h>
#include <trainer/sdk/checkpoint/team.h>
#include <trainer/sdk/io/folder_lock.h>

namespace trainer::sdk {

/// For one thread at a time. The workers that share the folder all call `claim`, `rewind_to` and
/// `commit` alike, and each call fails on all of them if it fails on one.
class TRAINER_API Tier {
 public:
  /// Touches nothing. `name` is "persistent" or "local". The format must outlive the tier.
  Tier(std::string name, std::filesystem::path folder, const CheckpointFormat& format);

  /// Oldest first.
  std::vector<StoredCheckpoint> list() const;
  /// Where this step is or would be.
  StoredCheckpoint checkpoint_at(int64_t step) const;

  /// Locks the folder and proves that a checkpoint fits and that the workers of the setup's
  /// coordinator can all write there, or throws a Refusal and leaves no trace.
  void claim(const CheckpointSetup& setup);
  Team& team() { return team_; }

  /// Removes unfinished saves, and renames the checkpoints after `step` (all, if there is none)
  /// that are this run's or damaged, so that `list` passes over them.
  void rewind_to(std::optional<int64_t> step);

  /// Makes host arrays a durable checkpoint, or throws and leaves no trace. Returns its size to
  /// rank 0, and 0 to the others.
  size_t commit(const StateTree& state, int64_t step);

  /// Deletes this run's expired checkpoints from before `committed`. Trouble is only a warning.
  void prune(const Retention& retention, int64_t committed);

 private:
  enum class Owner { this_run, another, unreadable };

  Owner owner_of(const StoredCheckpoint& checkpoint);
  std::filesystem::path unfinished_path(int64_t step) const;
  std::vector<std::filesystem::path> unfinished_saves() const;
  void check_room(size_t bytes) const;
  void set_aside_after(std::optional<int64_t> step);
  size_t try_commit(const StateTree& state, int64_t step);
  void prepare(int64_t step) const;
  size_t publish(int64_t step) const;
  void discard(int64_t step);

  std::string name_;
  std::filesystem::path folder_;
  const CheckpointFormat* format_;
  std::string run_id_;
  Team team_;
  std::optional<FolderLock> lock_;
  /// By step, so that a save need not open every checkpoint that is kept.
  std::map<int64_t, Owner> owners_;
};

}  // namespace trainer::sdk
