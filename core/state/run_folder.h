// A run's folder, and the identity of the run that is stored in it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/io/folder_lock.h>

#include "config/configuration.h"
#include "observe/metrics_file.h"
#include "state/run_state.h"
#include "world/world.h"

namespace trainer {

/// What a run remembers in `run.json` over its restarts, whichever checkpoint it resumes from.
struct RunIdentity {
  /// The id is random, and empty while the folder holds no run.
  std::string id;
  /// When the run began, in Unix seconds.
  double began = 0;
  /// `run.resume` at the last start, as TOML. It applies only when it changes.
  std::string resume;
  /// The configuration file of the last start that had one.
  std::string config_file;
  /// This number rises at each start. A checkpoint records the branch on which it was saved.
  int64_t branch = 0;
  /// Branches, each with the last step that it shares with those before it; -1 for none.
  using Forks = std::vector<std::pair<int64_t, int64_t>>;
  /// The starts at which the user went back to an earlier step.
  Forks rollbacks;
  /// Every start. These rule out only local checkpoints, so that a persistent checkpoint which was
  /// skipped as damaged can be repaired.
  Forks starts;
  GuardRecord guard;

  void begin_branch(int64_t from_step, bool is_rollback);
  /// Whether the run has gone back past that checkpoint. Such checkpoints are set aside, but that
  /// may be cut short, and misses hosts that are away.
  bool has_abandoned(int64_t its_branch, const StoredCheckpoint& checkpoint) const;
};

/// Throws a Refusal if `run.json` cannot be read. The id is empty if there is none.
RunIdentity read_identity(const std::filesystem::path& run_dir);

/// Returns a random id that is the same on every worker.
std::string shared_random_id(World& world);

/// Returns rank 0's new identity on every worker. An empty `id` is replaced by a random one.
RunIdentity begin_run(const std::string& id, World& world);

/// The default folder lies below the working directory.
std::filesystem::path default_run_dir(const std::string& name);
/// Gives `run.dir` its default. `config_file` may be empty.
void resolve_run_dir(Configuration& configuration, const std::filesystem::path& config_file);

/// The folder of a run, locked by rank 0, which alone reads and writes it. Unless `record` is
/// called it is left as it was found.
class RunFolder {
 public:
  /// All workers call the constructor together.
  RunFolder(std::filesystem::path path, World& world);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path metrics_file() const { return path_ / MetricsFile::name; }
  std::filesystem::path log_file() const { return path_ / "train.log"; }
  std::filesystem::path tensorboard_folder() const { return path_ / "tensorboard"; }
  std::filesystem::path reference_file() const { return path_ / "reference.scores"; }
  // Any worker may write into these two.
  std::filesystem::path profile_folder() const { return path_ / "profile"; }
  std::filesystem::path debug_folder() const { return path_ / "debug"; }
  static std::filesystem::path identity_file(const std::filesystem::path& run_dir) {
    return run_dir / "run.json";
  }
  static std::filesystem::path config_file(const std::filesystem::path& run_dir) {
    return run_dir / "config.toml";
  }

  static std::filesystem::path tokenizer_folder(const std::filesystem::path& run_dir) {
    return run_dir / "tokenizer";
  }

  const RunIdentity& identity() const { return identity_; }
  /// Throws an Error if the folder is no longer the one that was locked.
  void record(const RunIdentity& identity, std::string_view config);
  /// Throws a Refusal if `keep_tokenizer` would replace files that no run wrote.
  void check_room_for_tokenizer(const std::vector<std::filesystem::path>& files) const;
  /// Copies the tokenizer, so that the run does not depend on the model that it began from.
  void keep_tokenizer(const std::vector<std::filesystem::path>& files) const;

 private:
  void refuse_to_overwrite(const std::filesystem::path& entry) const;

  std::filesystem::path path_;
  std::optional<sdk::FolderLock> lock_;
  RunIdentity identity_;
};

}  // namespace trainer
