// Finds checkpoints in any format by asking the checkpointers. It writes nothing.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/checkpoint/retention.h>

#include "config/section.h"
#include "loader/catalog.h"
#include "restore/found_checkpoint.h"

namespace trainer {

/// Returns `[checkpoint]` with its defaults, once for each checkpointer. A checkpointer that does
/// not load is skipped, so that it cannot hide the other formats.
std::vector<std::unique_ptr<Section>> all_checkpoint_sections(Catalog& catalog);

class CheckpointFinder {
 public:
  /// The `overrides` of `[checkpoint]` apply to each checkpointer that has the option. Those of
  /// `[model]` supply what another program's checkpoint does not record. `preferred` is asked
  /// before any other checkpointer to open a path.
  CheckpointFinder(Catalog& catalog, const Settings& overrides,
                   const Checkpointer* preferred = nullptr);

  /// Lists the checkpoints of a run, or in a folder of checkpoints, oldest first.
  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir);
  /// Like `list`, but opens each checkpoint to leave out those of other runs and programs.
  std::vector<StoredCheckpoint> list_own(const std::filesystem::path& run_dir);

  /// `name` is a checkpoint's path, RUN, RUN@STEP or RUN@best; failing those, a model's name on a
  /// hub, which is downloaded. A URL stands for what a bucket has there. The result needs this
  /// finder alive.
  FoundCheckpoint open(const std::string& name);
  /// Like `open`, for a caller that reads no array, so a model's folder may lack its weights.
  FoundCheckpoint open_config(const std::string& path);

  /// The checkpointers that have this optional interface.
  template <class Interface>
  std::vector<const Interface*> offering() {
    const std::vector<const Checkpointer*>& all = candidates();
    std::vector<const Interface*> found;
    for (const Format& format : formats_) {
      if (std::ranges::count(all, format.checkpointer.get()) > 0) {
        found.push_back(format.checkpointer->as<Interface>());
      }
    }
    std::erase(found, nullptr);
    return found;
  }
  /// Returns advice to append to a message that nothing is at `name`, below `base`. It is empty
  /// unless `name` looks more like a model's name than like a mistyped path.
  std::string how_to_fetch(const std::string& name, const std::filesystem::path& base = {});

  /// Returns the checkpointer of that name, with the overrides applied. Throws a Refusal if there
  /// is none, or for an override that it lacks and that is not among `for_others`.
  Checkpointer& named(const std::string& name, const Settings& for_others);

 private:
  struct Format {
    std::unique_ptr<Section> options;
    std::unique_ptr<Checkpointer> checkpointer;
  };

  /// The checkpointer that `settings` choose; null for "none".
  Checkpointer* create(const Settings& settings);
  /// Creates the checkpointer that the overrides name, or else all that load, with their defaults.
  std::vector<const Checkpointer*> create_all(const Settings& more);
  const std::vector<const Checkpointer*>& candidates();
  /// The section of each checkpointer that loads, with nothing set.
  const std::vector<std::unique_ptr<Section>>& defaults();
  void check_overrides();
  /// Finds the local copy of the model of this name, or throws a Refusal that mentions `path`.
  std::filesystem::path find_on_hubs(const std::string& name, const std::string& path,
                                     bool downloads);
  FoundCheckpoint open_url(const std::string& name);
  FoundCheckpoint open_in_run(const std::string& run, const std::optional<std::string>& wanted);
  std::unique_ptr<CheckpointReader> open_path(const std::filesystem::path& path);
  FoundCheckpoint open_listed(const StoredCheckpoint& stored);
  std::vector<StoredCheckpoint> up_to_its_own(const std::string& run,
                                              std::vector<StoredCheckpoint> stored);
  FoundCheckpoint open_newest(const std::string& run, const std::vector<StoredCheckpoint>& stored);
  bool is_of_run(const StoredCheckpoint& stored, const std::string& id);
  /// How the run ranks its evaluations.
  sdk::Retention::Best ranking_of(const std::filesystem::path& run, const StoredCheckpoint& newest);
  FoundCheckpoint open_best(const std::string& run, const std::vector<StoredCheckpoint>& stored);

  Catalog* catalog_;
  Settings overrides_;
  OptionValues stated_;
  const Checkpointer* preferred_;
  std::vector<std::unique_ptr<Section>> defaults_;
  std::vector<Format> formats_;
  std::vector<const Checkpointer*> candidates_;
};

}  // namespace trainer
