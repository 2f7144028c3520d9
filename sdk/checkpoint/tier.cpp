#include <trainer/sdk/checkpoint/tier.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <format>
#include <ranges>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/probes.h>
#include <trainer/sdk/checkpoint/share.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::array pauses_before_retry{100ms, 500ms};

bool is_lasting(const FileError& error) {
  return error.code() == std::errc::read_only_file_system ||
         error.code() == std::errc::file_too_large;
}

fs::path free_name_beside(const fs::path& path) {
  fs::path aside = fs::path(path) += set_aside_suffix;
  for (int count = 2; is_stored(aside); ++count) {
    aside = std::format("{}{}-{}", path.string(), set_aside_suffix, count);
  }
  return aside;
}

}  // namespace

void retry_saving(std::string_view what, const Team& team, const std::function<void()>& attempt) {
  for (size_t retries = 0;; ++retries) {
    try {
      attempt();
      return;
    } catch (const FileError& error) {
      if (is_lasting(error) || retries == pauses_before_retry.size()) {
        throw;
      }
      if (team.leads()) {
        log::warning(std::format("trying again to save {}: {}", what, error.what()));
      }
      std::this_thread::sleep_for(pauses_before_retry.at(retries));
    }
  }
}

Tier::Tier(std::string_view name, fs::path folder, const CheckpointFormat& format)
    : name_(name), folder_(std::move(folder)), format_(&format) {}

std::vector<StoredCheckpoint> Tier::list() const {
  std::vector<StoredCheckpoint> found;
  for (const fs::path& path : list_folder(folder_)) {
    const std::optional<int64_t> step = format_->step_in(path.filename().string());
    if (step && format_->is_checkpoint(path)) {
      found.push_back({*step, name_, path});
    }
  }
  std::ranges::stable_sort(found, {}, &StoredCheckpoint::step);
  return found;
}

StoredCheckpoint Tier::checkpoint_at(int64_t step) const {
  return {step, name_, folder_ / format_->name_for(step)};
}

fs::path Tier::unfinished_path(int64_t step) const {
  return checkpoint_at(step).path += format_->unfinished_suffix();
}

std::vector<fs::path> Tier::unfinished_saves() const {
  std::vector<fs::path> paths = list_folder(folder_);
  std::erase_if(paths, [&](const fs::path& path) {
    const std::string name = path.filename().string();
    const std::string_view suffix = format_->unfinished_suffix();
    return !name.ends_with(suffix) ||
           !format_->step_in(name.substr(0, name.size() - suffix.size()));
  });
  return paths;
}

void Tier::claim(const CheckpointSetup& setup, std::vector<int> members) {
  inventory_.emplace(*format_, setup);
  std::string key = std::format("checkpoint/{}/{}", name_, members.empty() ? 0 : members.front());
  team_ = Team(setup.coordinator, std::move(key), folder_ / ".scratch", std::move(members));
  take_folder(setup);
}

void Tier::take_folder(const CheckpointSetup& setup) {
  const auto clear_scratch = [&] {
    if (lock_) {
      remove_if_possible(team_.scratch());
    }
  };
  try {
    team_.together([&] {
      try {
        check_file_size_limit(folder_, setup.state_bytes);
        if (team_.leads()) {
          lock_.emplace(folder_, "checkpoint");
        }
        probe_writing(folder_, team_);
        if (team_.leads()) {
          // Their space counts as free, so that a restart is not refused for the very checkpoint
          // that it needs.
          size_t freed = 0;
          for (const fs::path& path : is_local() ? list_folder(folder_) : unfinished_saves()) {
            freed += size_of_tree(path);
          }
          check_room(folder_, freed, std::max(setup.total_state_bytes, setup.state_bytes),
                     is_local() ? "checkpoint.local_dir" : "checkpoint.dir");
          probe_commit(folder_, team_.scratch(), *format_);
          if (!setup.run_dir.empty() && FolderLock::is_held_here(setup.run_dir)) {
            run_dir_ = setup.run_dir;
          }
        }
      } catch (const FileError& error) {
        throw Refusal(error.what());
      }
    });
  } catch (...) {
    clear_scratch();
    lock_.reset();
    throw;
  }
  clear_scratch();
}

void Tier::remove_unfinished() {
  for (const fs::path& path : unfinished_saves()) {
    remove_tree(path);
    log::info(std::format("removed the unfinished save {}", path.string()));
  }
}

void Tier::move(const fs::path& from, const fs::path& to) {
  rename_durably(from, to);
}

std::optional<StoredCheckpoint> Tier::rewind_to(std::optional<int64_t> step) {
  std::string newest;
  team_.together([&] {
    team_.require_same(step ? std::format("starts from step {}", *step) : "starts afresh");
    require_own_folder();
    // In a bucket, setting a checkpoint aside takes as long as a save.
    team_.while_all_wait([&] {
      if (team_.leads()) {
        remove_unfinished();
        inventory().update(list());
        set_aside_after(step);
      }
    });
    if (team_.leads()) {
      note_folder();
      for (const Inventory::Entry& entry : std::views::reverse(inventory().entries())) {
        if (entry.owner == Owner::this_run) {
          newest = entry.path.filename();
          break;
        }
      }
    }
    newest = team_.broadcast(newest);
  });
  const std::optional<int64_t> newest_step = format_->step_in(newest);
  return newest_step ? std::optional(StoredCheckpoint{*newest_step, name_, folder_ / newest})
                     : std::nullopt;
}

void Tier::set_aside_after(std::optional<int64_t> step) {
  for (const StoredCheckpoint& checkpoint : list()) {
    if (step && checkpoint.step <= *step) {
      continue;
    }
    if (inventory().examine(checkpoint).owner == Owner::another) {
      if (!format_->other_name_for(checkpoint.step, 0)) {
        log::warning(
            std::format("{} is not this run's, so step {} cannot be saved while it is there",
                        checkpoint.path.string(), checkpoint.step));
      }
      continue;
    }
    const fs::path aside = free_name_beside(checkpoint.path);
    move(checkpoint.path, aside);
    inventory().remove(checkpoint.path);
    log::warning(std::format(
        "step {} is set aside as {}; {}", checkpoint.step, aside.string(),
        is_local() ? "the next local save deletes it" : "delete it once you no longer want it"));
  }
}

// A user who has only deleted the checkpoints should not lose the run as well.
bool Tier::is_own_folder() const {
  return is_local() || FolderLock::is_held_here(folder_, "checkpoint") ||
         (!run_dir_.empty() && is_inside(folder_, run_dir_) && FolderLock::is_held_here(run_dir_));
}

void Tier::check_own_folder() const {
  if (!is_own_folder()) {
    throw Error(std::format(
        "{} is no longer this run's folder: it has been deleted, moved or unmounted, or another "
        "run has taken it. Resume the run where its checkpoints are now",
        folder_.string()));
  }
}

void Tier::require_own_folder() {
  if (is_local() || !team_.leads() || FolderLock::is_held_here(folder_, "checkpoint")) {
    return;
  }
  check_own_folder();
  lock_.reset();
  lock_.emplace(folder_, "checkpoint");
}

Commit Tier::commit(const StateTree& state, int64_t step, Caching caching) {
  Commit done;
  const auto attempt = [&] { done = try_commit(state, step, caching); };
  is_local() ? attempt() : retry_saving(std::format("step {}", step), team_, attempt);
  return done;
}

Commit Tier::try_commit(const StateTree& state, int64_t step, Caching caching) {
  std::optional<Commit> published;
  try {
    team_.together([&] {
      require_own_folder();
      if (team_.leads()) {
        prepare(step);
      }
      team_.require_same(std::format("saves step {}", step));
      Share share = share_of(state, team_);
      share.caching = caching;
      format_->write(share, unfinished_path(step), team_);
      team_.meet();
      if (team_.leads()) {
        require_own_folder();
        const fs::path path = free_path_for(step);
        published = Commit{path, publish(unfinished_path(step), path)};
        published_ = {step, name_, path};
        remove_if_possible(team_.scratch());
      }
    });
  } catch (...) {
    // A worker that is lost after the commit does not undo it.
    if (!published) {
      // No worker reports the failure, which may end the run, before its traces are gone.
      team_.together([&] {
        if (team_.leads() && is_own_folder()) {
          remove_if_possible(unfinished_path(step));
          remove_if_possible(team_.scratch());
        }
      });
      throw;
    }
  }
  return published.value_or(Commit{checkpoint_at(step).path});
}

Team Tier::team_for(Coordinator* coordinator, const std::string& subfolder) const {
  return {coordinator, "checkpoint/" + subfolder, folder_ / subfolder / ".scratch"};
}

void Tier::commit_apart(const StateTree& state, const fs::path& path, Team& team) const {
  const fs::path unfinished =
      path.parent_path() / std::format("weights{}", format_->unfinished_suffix());
  const auto clear_traces = [&] {
    if (team.leads() && is_own_folder()) {
      remove_if_possible(unfinished);
      remove_if_possible(team.scratch());
    }
  };
  try {
    team.together([&] {
      if (team.leads()) {
        check_own_folder();
        clear_traces();
        create_folders(team.workers() > 1 ? team.scratch() : path.parent_path());
      }
      team.meet();
      format_->write(share_of(state, team), unfinished, team);
      team.meet();
      if (team.leads()) {
        check_own_folder();
        remove_tree(path);
        publish(unfinished, path);
        clear_traces();
      }
    });
  } catch (...) {
    team.together(clear_traces);
    throw;
  }
}

fs::path Tier::free_path_for(int64_t step) const {
  fs::path path = checkpoint_at(step).path;
  for (int taken = 0; is_present(path); ++taken) {
    const std::optional<std::string> name = format_->other_name_for(step, taken);
    if (!name) {
      throw Error("it exists already; move it away, or choose another folder for the checkpoints");
    }
    path = folder_ / *name;
  }
  return path;
}

void Tier::prepare(int64_t step) const {
  free_path_for(step);  // Fails before the work, if it is to fail.
  // Some systems empty the RAM disk when the user logs out.
  is_local() ? create_private_folder(folder_) : create_folders(folder_);
  remove_tree(unfinished_path(step));
  if (team_.workers() > 1) {
    remove_tree(team_.scratch());
    create_folders(team_.scratch(), Synced::later);
  }
}

// Older checkpoints are deleted because the newest few exist, so the folder is listed again if one
// of those has been removed. A local tier holds few, and may be emptied at any time.
void Tier::take_stock(int64_t committed) {
  constexpr int checked = 8;
  const auto newest = inventory().entries() | std::views::reverse | std::views::take(checked);
  const bool is_current = !is_local() && std::ranges::all_of(newest, [](const auto& entry) {
    return entry.owner != Owner::unreadable && is_stored(entry.path);
  });
  if (!is_current) {
    inventory().update(list());
  }
  if (!is_local()) {
    inventory().add(std::exchange(published_, {}).value_or(checkpoint_at(committed)));
  }
}

std::vector<StoredCheckpoint> Tier::expired(const Retention& retention, int64_t committed) {
  if (!is_local() && inventory().own_at(committed) == nullptr) {
    throw Error(checkpoint_at(committed).path.string() + " cannot be read back");
  }
  std::vector<StoredCheckpoint> checkpoints;
  for (const int64_t step : retention.expired(inventory().for_retention(retention, committed))) {
    checkpoints.push_back({step, name_, inventory().own_at(step)->path});
  }
  return checkpoints;
}

void Tier::prune(const Retention& retention, int64_t committed) {
  if (!team_.leads()) {
    return;
  }
  const auto warning_on_failure = [](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      log::warning(std::format("an old checkpoint stays: {}", error.what()));
    }
  };
  std::vector<StoredCheckpoint> old;
  warning_on_failure([&] {
    take_stock(committed);
    note_folder();
    old = retention.keeps_all() ? old : expired(retention, committed);
    for (const fs::path& path : is_local() ? list_folder(folder_) : std::vector<fs::path>()) {
      if (path.filename().string().find(set_aside_suffix) != std::string::npos) {
        remove_tree(path);
      }
    }
  });
  for (const StoredCheckpoint& checkpoint : old) {
    warning_on_failure([&] { discard(checkpoint); });
  }
  if (!old.empty()) {
    note_folder();
  }
}

void Tier::note_folder() const {
  if (is_local()) {
    return;
  }
  try {
    std::vector<fs::path> listed;
    for (const StoredCheckpoint& checkpoint : lock_ ? std::vector<StoredCheckpoint>() : list()) {
      listed.push_back(checkpoint.path);
    }
    format_->note_folder(folder_, lock_ ? inventory_->paths() : listed, lock_.has_value());
  } catch (const Error& error) {
    log::warning(std::format("the list of checkpoints is not up to date: {}", error.what()));
  }
}

void Tier::discard(const StoredCheckpoint& checkpoint) {
  // Somebody may have put another checkpoint in its place since its owner was noted.
  if (const Inventory::Entry now = inventory().examine(checkpoint);
      now.owner != Owner::this_run || now.is_rewritten) {
    inventory().remove(checkpoint.path);
    inventory().update(list());
    return;
  }
  erase(checkpoint);
}

void Tier::erase(const StoredCheckpoint& checkpoint) {
  const fs::path unfinished = unfinished_path(checkpoint.step);
  remove_tree(unfinished);
  rename_durably(checkpoint.path, unfinished);
  inventory().remove(checkpoint.path);
  remove_tree(unfinished);
}

}  // namespace trainer::sdk
