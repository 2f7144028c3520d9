#include "restore/stray_checkpoints.h"

#include <algorithm>
#include <format>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "state/run_log.h"

namespace trainer {

void check_no_checkpoint_is_missed(const ResumePoint& resume, const RunFolder& folder,
                                   Catalog& catalog) {
  if (resume.goes_back() || folder.identity().id.empty()) {
    return;
  }
  std::vector<StoredCheckpoint> missed = CheckpointFinder(catalog, {}).list(folder.path());
  std::erase_if(missed, [&](const auto& one) { return one.step <= resume.newest_listed(); });
  if (missed.empty()) {
    return;
  }
  const std::string finding =
      std::format("the run in {} has saved {}, which these checkpoint options would not find",
                  folder.path().string(), missed.back().path.string());
  if (resume.newest_listed() >= 0 &&
      std::ranges::count(missed, persistent_tier, &StoredCheckpoint::tier) == 0) {
    log::warning(finding + ". It is abandoned; delete it to free the space");
    return;
  }
  throw Refusal(
      std::format("{}. To resume from there, use the [checkpoint] options in {}; to abandon it, "
                  "name another step as run.resume, or choose another run.dir",
                  finding, RunFolder::config_file(folder.path()).string()));
}

void check_no_checkpoint_is_lost(const ResumePoint& resume, const RunFolder& folder) {
  if (resume.goes_back() || folder.identity().id.empty() || resume.has_listed_persistent()) {
    return;
  }
  const std::optional<StoredCheckpoint> last = last_commit_in(folder.path());
  if (!last || last->tier != persistent_tier) {
    return;
  }
  // The run can resume from a local checkpoint, unless it would then save beneath a missing mount.
  if (resume.saved() != nullptr && sdk::is_inside(last->path, folder.path())) {
    return;
  }
  throw Refusal(std::format(
      "the run in {} has committed step {} as {}, but no checkpoint is there now. Mount that "
      "volume, or name the folder that has them as checkpoint.dir; to start again, set "
      "run.resume=never, or choose another run.dir",
      folder.path().string(), last->step, last->path.string()));
}

void check_no_checkpoint_is_taken(const ResumePoint& resume, const RunFolder& folder,
                                  Catalog& catalog) {
  const SavedRun* saved = resume.saved();
  if (saved == nullptr) {
    return;
  }
  std::error_code ignored;
  for (const Setting& setting : settings_under(saved->settings, {"run.dir"})) {
    const std::filesystem::path owner = setting.value.string();
    if (!exists(RunFolder::identity_file(owner), ignored) ||
        equivalent(owner, folder.path(), ignored)) {
      continue;
    }
    for (const StoredCheckpoint& stored : CheckpointFinder(catalog, {}).list(owner)) {
      if (stored.path == saved->stored.path ||
          equivalent(stored.path, saved->stored.path, ignored)) {
        throw Refusal(
            std::format("{} belongs to another run, the one in {}. Choose another checkpoint.dir, "
                        "or that run.dir to resume it",
                        saved->stored.path.string(), owner.string()));
      }
    }
  }
}

}  // namespace trainer
