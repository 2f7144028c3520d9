#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/state.h>

namespace trainer {

struct StoredCheckpoint {
  int64_t step = 0;
  std::string tier;  ///< "persistent" or "local"
  std::filesystem::path path;
};

struct StoredArray {
  StatePath path;
  DType dtype = DType::float32;
  Shape shape;
};

/// One checkpoint, opened. Whatever fails a check throws Damage, naming the file.
class TRAINER_API CheckpointReader : public Component {
 public:
  virtual const std::vector<StoredArray>& arrays() const = 0;
  virtual const StateScalars& scalars() const = 0;
  /// Reads any slice, however the array was cut when it was saved.
  virtual void read(const StatePath& path, const Slice& slice,
                    std::span<std::byte> destination) = 0;
};

/// How the workers' checkpointers meet, apart from the training group. Host-owned.
class TRAINER_API Coordinator {
 public:
  virtual int rank() const = 0;
  virtual int workers() const = 0;
  /// A barrier that gives each worker the messages of all, by rank. A worker's nth call with a key
  /// meets the others' nth. Threads may call at once, with different keys. It throws Error when a
  /// worker has failed, or at its deadline.
  virtual std::vector<std::string> exchange(std::string_view key, std::string message) = 0;

 protected:
  ~Coordinator() = default;
};

/// Host-owned.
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
};

/// Host-owned.
struct SaveMoment {
  /// The updates attempted so far; 0 before the first.
  int64_t step = 0;
  /// Unix seconds.
  double now = 0;
  /// The run has reached its end.
  bool finished = false;
  /// The run is stopping early and must leave a persistent checkpoint.
  bool preempted = false;
};

/// One bit for each tier, with a meaning of the checkpointer's choice. The workers' are OR-ed.
using TierSet = uint32_t;

/// Host-owned, and valid only during `save`; the arrays' memory stays valid until `wait_copied`.
struct SaveRequest {
  const StateTree* state = nullptr;
  int64_t step = 0;
  TierSet tiers = 0;
  /// Present if this step was evaluated.
  std::optional<double> evaluation_loss;
};

struct SaveOutcome {
  StoredCheckpoint checkpoint;
  /// Empty if the checkpoint is committed and durable; otherwise the path, the cause, the remedy.
  std::string failure;
  size_t bytes = 0;
  /// All the time for which the training thread was blocked by this save.
  double stall_seconds = 0;
  /// From the call of `save` to the commit.
  double durable_seconds = 0;
};

/// Owns a format, when to save, and what to keep. All calls come from the training thread.
/// Every worker has one, and all make the same calls of `claim`, `start` and `save`.
class TRAINER_API Checkpointer : public Component {
 public:
  static constexpr Kind kind = Kind::checkpointer;

  /// The committed checkpoints of a run, oldest first. Changes nothing, and needs no `claim`.
  virtual std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir) const = 0;

  /// Null if `path` is not in this format. Changes nothing, and needs no `claim`.
  virtual std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const = 0;

  /// Locks its folders. Throws a Refusal if they are taken, unwritable or too small.
  virtual void claim(const CheckpointSetup& setup) = 0;

  /// Training goes on from this checkpoint, or from the beginning. Clears unfinished saves, and
  /// sets aside the run's later checkpoints so that those steps can be written anew.
  virtual void start(const std::optional<StoredCheckpoint>& restored) = 0;

  /// The tiers that want a save now; none that already hold, or are writing, this step.
  virtual TierSet due(const SaveMoment& moment) = 0;

  /// Begins a save, after waiting for the previous one. It may still be reading the arrays when it
  /// returns. State that holds a non-finite number is never committed.
  virtual void save(const SaveRequest& request) = 0;

  /// Returns once the arrays may change again.
  virtual void wait_copied() = 0;

  /// Returns once every save has an outcome.
  virtual void wait_durable() = 0;

  /// The saves that have ended since the last call. Never blocks.
  virtual std::vector<SaveOutcome> take_outcomes() = 0;
};

}  // namespace trainer
