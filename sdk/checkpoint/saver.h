// Runs saves on a background thread.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/frozen_base.h>
#include <trainer/sdk/checkpoint/staging.h>
#include <trainer/sdk/checkpoint/tier.h>
#include <trainer/sdk/system/stopwatch.h>

namespace trainer::sdk {

/// Makes a write past the limit on file size fail on this thread, rather than end the process.
void block_file_size_signal();

/// One save, as the thread that makes it sees it.
class Save {
 public:
  /// The save's own copy of the tree, whose arrays still point into the run's memory until they are
  /// staged.
  StateTree state;
  SaveOutcome outcome;
  /// Not valid unless the constant arrays are stored apart.
  FrozenBase::Name frozen_base;

  /// Leaves out the arrays that the frozen base holds.
  void leave_out_base();
  /// Waits until that is durable, and records its name in the state.
  void refer_to_base();
  /// Copies arrays into the saver's buffer, and releases the run's if none is needed any more.
  void stage(Staging::Copy which);
  /// Call it after `stage`. Throws an Error that names a non-finite array or scalar.
  void require_finite() const;
  /// Lets the run change its arrays again.
  void release_arrays();
  void note_commit(const Commit& commit);

 private:
  friend class Saver;

  Staging* staging_ = nullptr;
  bool arrays_are_finite_ = false;
  Stopwatch since_call_;
  std::optional<std::promise<void>> released_;
};

/// Runs one save at a time on a thread of its own, and keeps its times. Its calls mean what
/// Checkpointer's do, and come from the training thread.
class Saver {
 public:
  /// Unless `in_background`, `save` returns with the outcome.
  explicit Saver(bool in_background) : in_background_(in_background) {}
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  /// Waits for the running save to end.
  ~Saver();

  bool in_background() const { return in_background_; }

  /// What `work` throws becomes the outcome's failure.
  SaveStart save(const StateTree& state, const StoredCheckpoint& checkpoint,
                 std::function<void(Save&)> work);
  void wait_copied();
  void wait_durable();
  std::vector<SaveOutcome> take_outcomes();

 private:
  struct Running {
    std::future<void> released;
    std::future<SaveOutcome> outcome;
    double stall_seconds = 0;
  };

  void collect(Running& running);

  bool in_background_;
  Staging staging_;
  std::optional<Running> running_;
  std::vector<SaveOutcome> outcomes_;
};

}  // namespace trainer::sdk
