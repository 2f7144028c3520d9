// The interface of a checkpointer, which saves a run's state and finds it again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/api/component.h>
#include <trainer/api/coordinator.h>
#include <trainer/api/error.h>
#include <trainer/api/state.h>

namespace trainer {

/// All workers see the same checkpoints in this tier. In any other, each host has its own.
constexpr std::string_view persistent_tier = "persistent";
constexpr std::string_view local_tier = "local";

struct StoredCheckpoint {
  int64_t step = 0;
  std::string tier;
  std::filesystem::path path;
};

struct CheckpointSetup {
  std::filesystem::path run_dir;
  /// A checkpoint with another id, or with none, is never deleted or moved.
  std::string run_id;
  /// Unix seconds at which the run first began, so that timers carry over restarts.
  double run_began = 0;
  /// The size of this worker's arrays.
  size_t state_bytes = 0;
  Coordinator* coordinator = nullptr;
  /// The size of all workers' arrays, without duplicates.
  size_t total_state_bytes = 0;
  /// The workers on this host.
  int local_workers = 1;
  /// Whether steps before the last are evaluated.
  bool evaluates = false;
  /// Whether an epoch ends at a step after `after`, up to and with `last`. Empty unless the run
  /// counts epochs, which it does if the checkpointer's option `every` is the word "epoch".
  std::function<bool(int64_t after, int64_t last)> ends_epoch_in;
  /// Identifies the validation set, since results on different sets cannot be compared.
  std::string evaluation_fingerprint;
  /// The constant arrays among `state_bytes`, and among `total_state_bytes`.
  size_t constant_bytes = 0;
  size_t total_constant_bytes = 0;
  /// Where rank 0 keeps the run's copy of its tokenizer from `start` on, if it has one.
  std::filesystem::path tokenizer_folder;
};

struct SaveMoment {
  /// The updates attempted so far; 0 before the first.
  int64_t step = 0;
  /// Unix seconds.
  double now = 0;
  /// The run has reached its end.
  bool finished = false;
  /// The run is stopping early and must leave a persistent checkpoint.
  bool preempted = false;
  /// The user has asked for a persistent checkpoint.
  bool requested = false;
  /// The fields of this step's `eval` event. `due` is asked again once they are known.
  std::map<std::string, double> evaluation;
};

/// One bit for each tier, with a meaning of the checkpointer's choice. The workers' are OR-ed.
using TierSet = uint32_t;

/// Valid only during `save`; the arrays' memory stays valid until `wait_copied`.
struct SaveRequest {
  const StateTree* state = nullptr;
  int64_t step = 0;
  TierSet tiers = 0;
  /// The process ends after this save, which the next one is likely to read.
  bool is_last = false;
  /// After a divergence the run may go back as far as this step, from a checkpoint at or before it.
  std::optional<int64_t> may_return_to;
};

struct SaveStart {
  StoredCheckpoint checkpoint;
  /// `save` waited for its outcome.
  bool is_blocking = false;
  /// The time spent waiting for the tier's previous save to end.
  double waited_seconds = 0;
};

struct SaveOutcome {
  StoredCheckpoint checkpoint;
  /// Empty if the checkpoint is committed and durable; otherwise the path, the cause, the remedy.
  std::string failure;
  /// The run can continue in spite of the failure.
  bool is_tolerable = false;
  size_t bytes = 0;
  /// All the time for which the training thread was blocked by this save.
  double stall_seconds = 0;
  /// From the call of `save` to the commit.
  double durable_seconds = 0;
  /// From the commit until the expired checkpoints were gone.
  double prune_seconds = 0;
  /// The processor time that this worker gave to it.
  double cpu_seconds = 0;
};

struct Conversion {
  CheckpointReader* source = nullptr;
  /// The checkpoint to create, if that is how the format names one; otherwise a folder for it.
  std::filesystem::path destination;
  /// Empty to keep the source's names. Otherwise the source has ours.
  std::string layout;
  /// If set, every array of floats is converted to this type.
  std::optional<DType> dtype;
  /// Empty, or one of a ModelExporter's `quantized_types`, which takes the place of `dtype`.
  std::string quantized_type;
};

/// How much one worker will have to save, in bytes.
struct SaveSizes {
  /// Its arrays that are no duplicates, and the constant ones among those.
  size_t own = 0;
  size_t constant = 0;
  /// Its share of the state that the workers on its host hold together.
  size_t of_its_host = 0;
  bool is_on_device = false;
  /// What of `own` is in host memory all the same.
  size_t offloaded = 0;
};

/// The host memory that one worker's saves take, in bytes.
struct SaveMemory {
  size_t staging = 0;
  size_t ram_disk = 0;
};

/// Owns a format, when to save, and what to keep. All calls come from the training thread.
/// Every worker has one, and all make the same calls of `claim`, `start`, `save` and `finish`.
class Checkpointer : public Component {
 public:
  static constexpr Kind kind = Kind::checkpointer;

  /// The committed checkpoints of a run that this host sees, oldest first, and a step's persistent
  /// one before its others. `run_id` may be empty. Changes nothing, and needs no `claim`.
  virtual std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir,
                                             const std::string& run_id) const = 0;

  /// Null if `path` is not in this format. Changes nothing, and needs no `claim`.
  virtual std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const = 0;

  /// Writes a copy in this format, a part at a time, and returns its path. It replaces nothing,
  /// leaves nothing if it throws, and needs no `claim`.
  virtual std::filesystem::path convert(const Conversion& conversion) const = 0;

  /// Its estimate for the memory plan. It needs no `claim`.
  virtual SaveMemory memory_for(const SaveSizes& /*sizes*/) const { return {}; }

  // A format that only reads and exports leaves the rest as they are.

  /// Locks its folders. Throws a Refusal if they are taken, unwritable or too small.
  virtual void claim(const CheckpointSetup& /*setup*/) {
    throw Refusal("no run can save in this format; choose another checkpoint.name");
  }

  /// Training resumes from this checkpoint, or begins at step 0. Clears unfinished saves, and
  /// sets aside the run's later checkpoints so that those steps can be written anew.
  virtual void start(const std::optional<StoredCheckpoint>& /*restored*/) {}

  /// The tiers that want a save now; none that already hold, or are writing, this step.
  virtual TierSet due(const SaveMoment& /*moment*/) { return 0; }

  /// Begins a save in each tier, after waiting for its previous one. It may still be reading the
  /// arrays when it returns. State that holds a non-finite number is never committed.
  virtual std::vector<SaveStart> save(const SaveRequest& /*request*/) { return {}; }

  /// Returns once the arrays may change again.
  virtual void wait_copied() {}

  /// Returns once every save has an outcome.
  virtual void wait_durable() {}

  /// The saves that have ended since the last call. Never blocks.
  virtual std::vector<SaveOutcome> take_outcomes() { return {}; }

  /// The run has reached its end, and every save has an outcome. Frees what served only a restart.
  virtual void finish() {}
};

}  // namespace trainer
