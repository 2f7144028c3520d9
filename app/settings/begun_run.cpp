#include "settings/begun_run.h"

#include <memory>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "config/core_options.h"
#include "restore/checkpoint_finder.h"
#include "restore/moved_paths.h"
#include "state/run_folder.h"
#include "state/run_log.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

fs::path run_dir_of(const Settings& stated, const fs::path& file, Catalog& catalog) {
  if (const auto run = read_core_options("run", stated, {"dir"}); run->has("dir")) {
    return run->string("dir");
  }
  if (!file.empty()) {
    return default_run_dir(file.stem().string());
  }
  Configuration configuration(stated, catalog);
  resolve_run_dir(configuration, file);
  return configuration.core("run").string("dir");
}

/// Problems with the checkpoints are ignored here, since the resume explains them better.
struct SavedSoFar {
  SavedSoFar(const Settings& settings, const fs::path& run_dir, Catalog& catalog) {
    try {
      section = read_section("checkpoint", settings, catalog);
      checkpointer = section->component().create<Checkpointer>();
      if (checkpointer) {
        stored = checkpointer->list(run_dir, read_identity(run_dir).id);
      }
    } catch (const Error& error) {
      log::debug(error.what());
    }
  }

  Settings newest_record() const {
    try {
      if (auto reader = stored.empty() ? nullptr : checkpointer->open(stored.back().path)) {
        const fs::path& path = stored.back().path;
        return parse_settings(
            FoundCheckpoint(std::move(reader), path, {}).text_at({"run", "config"}),
            "the configuration in " + path.string(), path);
      }
    } catch (const Error& error) {
      log::debug(error.what());
    }
    return {};
  }

  std::unique_ptr<Section> section;
  std::unique_ptr<Checkpointer> checkpointer;
  std::vector<StoredCheckpoint> stored;
};

}  // namespace

BegunRun::BegunRun(const Settings& stated, const fs::path& file, Catalog& catalog) {
  const fs::path folder = run_dir_of(stated, file, catalog);
  std::error_code ignored;
  if (exists(RunFolder::identity_file(folder), ignored)) {
    dir = folder;
    if (exists(RunFolder::config_file(folder), ignored)) {
      recorded = with_moved_paths(read_settings(RunFolder::config_file(folder)), folder);
    }
  }
  if (const auto run = read_core_options("run", stated, {"resume"});
      run->is("resume", "never") &&
      read_identity(folder).resume != run->value("resume").to_toml()) {
    return;
  }
  if (recorded.empty()) {
    // The checkpoints may be all that is left, or all that this host sees.
    recorded = with_moved_paths(SavedSoFar(stated, folder, catalog).newest_record(), folder);
    resumes = !recorded.empty();
  } else {
    resumes =
        !SavedSoFar(recorded, folder, catalog).stored.empty() || last_commit_in(folder).has_value();
  }
}

}  // namespace trainer
