#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "config/section.h"
#include "loader/catalog.h"
#include "loop/run_state.h"

namespace trainer {

/// Finds checkpoints in any format by asking the checkpointers. It writes nothing.
class CheckpointFinder {
 public:
  /// Of `overrides`, those of `[checkpoint]` count.
  CheckpointFinder(Catalog& catalog, const Settings& overrides);

  /// Oldest first.
  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir);

  /// `name` is a checkpoint's path, RUN or RUN@STEP. The result needs this finder alive.
  SavedRun open(const std::string& name);

 private:
  struct Format {
    std::unique_ptr<Section> options;
    std::unique_ptr<Checkpointer> checkpointer;
  };

  /// The checkpointer that `settings` and the overrides choose; null for "none".
  const Checkpointer* create(Settings settings);
  /// The one that the overrides name, or else all that can be loaded, with their defaults.
  const std::vector<const Checkpointer*>& candidates();
  std::unique_ptr<CheckpointReader> open_path(const std::filesystem::path& path);

  Catalog* catalog_;
  Settings overrides_;
  std::vector<Format> formats_;
  std::vector<const Checkpointer*> candidates_;
};

}  // namespace trainer
