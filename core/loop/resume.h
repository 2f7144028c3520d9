// Whether, and from where, a run goes on.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/error.h>

#include "config/configuration.h"
#include "launch/world.h"
#include "loop/run_state.h"

namespace trainer {

/// Walks a run's checkpoints from the newest back, past those that any worker finds damaged. The
/// workers take each step together.
class ResumePoint {
 public:
  /// `checkpointer` is null if the run has none.
  ResumePoint(const Checkpointer* checkpointer, std::filesystem::path run_dir, World& world);

  /// Null if the run has no checkpoint.
  const SavedRun* saved() const { return saved_ ? &*saved_ : nullptr; }
  std::optional<StoredCheckpoint> stored() const;

  /// Runs `read`, and returns whether no worker's threw Damage. Otherwise moves on to the next
  /// older checkpoint, or throws a Refusal with every reason if there is none.
  bool try_reading(const std::function<void()>& read);

 private:
  /// As `try_reading`, but leaves the older checkpoint unopened.
  bool read_or_discard(const std::function<void()>& read);
  void discard_newest(const std::string& damage);
  void open_newest();

  const Checkpointer* checkpointer_;
  World* world_;
  std::filesystem::path run_dir_;
  /// Oldest first.
  std::vector<StoredCheckpoint> remaining_;
  std::optional<SavedRun> saved_;
  std::string reasons_;
};

/// Throws a Refusal if the run may not go on from `saved` with these options and data. Otherwise
/// returns the changes, in words.
std::vector<std::string> check_changes(const SavedRun& saved, Configuration& configuration,
                                       const std::string& data_fingerprint);

}  // namespace trainer
