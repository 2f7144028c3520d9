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
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/checkpoint/inventory.h>
#include <trainer/sdk/checkpoint/retention.h>
#include <trainer/sdk/checkpoint/team.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/folder_lock.h>

namespace trainer::sdk {

inline constexpr std::string_view set_aside_suffix = ".set-aside";

/// Only rank 0 learns the size, and a name that is not the usual one.
struct Commit {
  std::filesystem::path path;
  size_t bytes = 0;
};

/// Calls `attempt`, and up to twice more after a FileError that may pass. `what` is being saved.
void retry_saving(std::string_view what, const Team& team, const std::function<void()>& attempt);

/// For one thread at a time. The workers that share the folder all call `claim`, `rewind_to` and
/// `commit` alike, and each call fails on all of them if it fails on one.
class Tier {
 public:
  /// Touches nothing. The format must outlive the tier. A persistent tier's folder may hold what
  /// others wrote. A local tier's is the run's alone, and a failed save there is not tried again.
  Tier(std::string_view name, std::filesystem::path folder, const CheckpointFormat& format);
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  const std::filesystem::path& folder() const { return folder_; }
  /// By step, and then by name.
  virtual std::vector<StoredCheckpoint> list() const;
  /// Under the step's usual name.
  StoredCheckpoint checkpoint_at(int64_t step) const;

  /// Locks the folder and proves that a checkpoint fits and that the workers can all write there,
  /// or throws a Refusal and leaves no trace. `members` are as for a Team.
  void claim(const CheckpointSetup& setup, std::vector<int> members = {});
  Team& team() { return team_; }

  /// Removes unfinished saves, and renames the checkpoints after `step` (all, if there is none)
  /// that are this run's or damaged, so that `list` skips them. Returns the newest of the run's
  /// that is left.
  std::optional<StoredCheckpoint> rewind_to(std::optional<int64_t> step);

  /// Only rank 0 has one, and only after `rewind_to`.
  Inventory& inventory() { return inventory_.value(); }

  /// On rank 0: whether the folder is still the one that was claimed. If not, a commit would land
  /// in another run's folder, or on the disk beneath a lost mount. Any thread may ask.
  virtual bool is_own_folder() const;
  /// Throws an Error if it is not.
  void check_own_folder() const;
  /// On rank 0, does the same, and locks the folder anew if only it was deleted.
  virtual void require_own_folder();

  /// Makes host arrays a durable checkpoint, or throws and leaves no trace.
  Commit commit(const StateTree& state, int64_t step, Caching caching);

  /// Deletes this run's expired checkpoints from before `committed`, and in a local tier those set
  /// aside. Trouble is only a warning.
  void prune(const Retention& retention, int64_t committed);

  /// Tells the format what the folder holds. The other calls do so themselves.
  virtual void note_folder() const;

  /// A team that can write into a subfolder while the tier's own team saves.
  virtual Team team_for(Coordinator* coordinator, const std::string& subfolder) const;
  /// With such a team: makes host arrays a durable checkpoint at `path`, in place of any that is
  /// there, or throws and leaves no trace. The inventory does not list it.
  virtual void commit_apart(const StateTree& state, const std::filesystem::path& path,
                            Team& team) const;

 protected:
  const CheckpointFormat& format() const { return *format_; }

 private:
  // These are what a bucket does otherwise.
  virtual void take_folder(const CheckpointSetup& setup);
  virtual void remove_unfinished();
  virtual void move(const std::filesystem::path& from, const std::filesystem::path& to);
  /// Also removes it from the inventory.
  virtual void erase(const StoredCheckpoint& checkpoint);
  virtual Commit try_commit(const StateTree& state, int64_t step, Caching caching);

  using Owner = Inventory::Owner;

  bool is_local() const { return name_ != persistent_tier; }
  std::filesystem::path unfinished_path(int64_t step) const;
  std::vector<std::filesystem::path> unfinished_saves() const;
  void set_aside_after(std::optional<int64_t> step);
  std::filesystem::path free_path_for(int64_t step) const;
  void prepare(int64_t step) const;
  void take_stock(int64_t committed);
  std::vector<StoredCheckpoint> expired(const Retention& retention, int64_t committed);
  void discard(const StoredCheckpoint& checkpoint);

  std::string name_;
  std::filesystem::path folder_;
  const CheckpointFormat* format_;
  /// Empty unless this process holds that folder's lock.
  std::filesystem::path run_dir_;
  Team team_;
  std::optional<FolderLock> lock_;
  std::optional<Inventory> inventory_;
  /// Of the last commit, unless another process made it.
  std::optional<StoredCheckpoint> published_;
};

}  // namespace trainer::sdk
