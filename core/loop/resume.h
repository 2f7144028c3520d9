// Whether, and from where, a run goes on.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/error.h>

#include "config/configuration.h"
#include "loop/run_state.h"

namespace trainer {

/// Walks a run's checkpoints from the newest back, past those that are damaged.
class ResumePoint {
 public:
  /// `checkpointer` is null if the run has none.
  ResumePoint(const Checkpointer* checkpointer, std::filesystem::path run_dir);

  /// Null if the run has no checkpoint.
  const SavedRun* saved() const { return saved_ ? &*saved_ : nullptr; }
  std::optional<StoredCheckpoint> stored() const;

  /// Moves on to the next older checkpoint. Throws a Refusal with every reason if there is none.
  void fall_back(const Damage& damage);

 private:
  void discard_newest(const Damage& damage);
  void open_newest();

  const Checkpointer* checkpointer_;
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
