#include <trainer/sdk/checkpoint/tier.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <format>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/probes.h>
#include <trainer/sdk/checkpoint/share.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::array pauses_before_retry{100ms, 500ms};

fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

size_t size_of_tree(const fs::path& path) {
  if (type_of(path) == fs::file_type::regular) {
    return File::open(path).size();
  }
  size_t bytes = 0;
  if (type_of(path) == fs::file_type::directory) {
    for (const fs::path& entry : list_folder(path)) {
      bytes += size_of_tree(entry);
    }
  }
  return bytes;
}

void sync_tree(const fs::path& path) {
  if (type_of(path) != fs::file_type::directory) {
    File::open(path).sync();
    return;
  }
  for (const fs::path& entry : list_folder(path)) {
    sync_tree(entry);
  }
  sync_folder(path);
}

fs::path free_name_beside(const fs::path& path) {
  fs::path aside = path.string() + ".set-aside";
  for (int count = 2; is_present(aside); ++count) {
    aside = std::format("{}.set-aside-{}", path.string(), count);
  }
  return aside;
}

void remove_if_possible(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

Tier::Tier(std::string name, fs::path folder, const CheckpointFormat& format)
    : name_(std::move(name)), folder_(std::move(folder)), format_(&format) {}

std::vector<StoredCheckpoint> Tier::list() const {
  std::vector<StoredCheckpoint> found;
  for (const fs::path& path : list_folder(folder_)) {
    const std::optional<int64_t> step = format_->step_in(path.filename().string());
    if (step && format_->is_checkpoint(path)) {
      found.push_back({*step, name_, path});
    }
  }
  std::ranges::sort(found, {}, &StoredCheckpoint::step);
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

void Tier::claim(const CheckpointSetup& setup) {
  run_id_ = setup.run_id;
  team_ = Team(setup.coordinator, "checkpoint/" + name_, folder_ / ".scratch");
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
          check_room(std::max(setup.total_state_bytes, setup.state_bytes));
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

void Tier::check_room(size_t bytes) const {
  std::error_code code;
  const fs::space_info space = fs::space(folder_, code);
  if (code || space.capacity == 0) {
    return;  // Some network file systems do not say.
  }
  size_t room = space.available;
  for (const fs::path& path : unfinished_saves()) {
    room += size_of_tree(path);
  }
  if (room <= bytes) {
    throw Refusal(std::format(
        "{} has room for {} bytes, but one checkpoint needs more than {}; free some space there, "
        "or choose another folder for the checkpoints",
        folder_.string(), room, bytes));
  }
}

Tier::Owner Tier::owner_of(const StoredCheckpoint& checkpoint) {
  if (const auto known = owners_.find(checkpoint.step); known != owners_.end()) {
    return known->second;
  }
  Owner owner = Owner::another;
  try {
    if (const auto reader = format_->open(checkpoint.path)) {
      const auto id = reader->scalars().find({"run", "id"});
      if (id != reader->scalars().end() && id->second == Value(run_id_)) {
        owner = Owner::this_run;
      }
    }
  } catch (const Damage&) {
    owner = Owner::unreadable;
  } catch (const Error&) {
    return Owner::another;  // Not remembered, since the cause may pass.
  }
  owners_[checkpoint.step] = owner;
  return owner;
}

void Tier::rewind_to(std::optional<int64_t> step) {
  team_.together([&] {
    team_.require_same(step ? std::format("starts from step {}", *step) : "starts afresh");
    if (team_.leads()) {
      for (const fs::path& path : unfinished_saves()) {
        remove_tree(path);
        log::info(std::format("removed the unfinished save {}", path.string()));
      }
      set_aside_after(step);
    }
  });
}

void Tier::set_aside_after(std::optional<int64_t> step) {
  for (const StoredCheckpoint& checkpoint : list()) {
    if (step && checkpoint.step <= *step) {
      continue;
    }
    if (owner_of(checkpoint) == Owner::another) {
      log::warning(std::format("{} is not this run's, so step {} cannot be saved while it is there",
                               checkpoint.path.string(), checkpoint.step));
      continue;
    }
    const fs::path aside = free_name_beside(checkpoint.path);
    rename_durably(checkpoint.path, aside);
    owners_.erase(checkpoint.step);
    log::warning(std::format("step {} is set aside as {}; delete it once you no longer want it",
                             checkpoint.step, aside.string()));
  }
}

size_t Tier::commit(const StateTree& state, int64_t step) {
  for (size_t retries = 0;; ++retries) {
    try {
      const size_t bytes = try_commit(state, step);
      owners_[step] = Owner::this_run;
      return bytes;
    } catch (const FileError& error) {
      if (retries == pauses_before_retry.size()) {
        throw;
      }
      if (team_.leads()) {
        log::warning(std::format("trying again to save step {}: {}", step, error.what()));
      }
      std::this_thread::sleep_for(pauses_before_retry.at(retries));
    }
  }
}

size_t Tier::try_commit(const StateTree& state, int64_t step) {
  std::optional<size_t> published;
  try {
    team_.together([&] {
      if (team_.leads()) {
        prepare(step);
      }
      team_.require_same(std::format("saves step {}", step));
      format_->write(share_of(state, team_), unfinished_path(step), team_);
      team_.meet();
      if (team_.leads()) {
        published = publish(step);
        remove_if_possible(team_.scratch());
      }
    });
  } catch (...) {
    // A worker that is lost after the commit does not undo it.
    if (!published) {
      // No worker reports the failure, which may end the run, before its traces are gone.
      team_.together([&] {
        if (team_.leads()) {
          remove_if_possible(unfinished_path(step));
          remove_if_possible(team_.scratch());
        }
      });
      throw;
    }
  }
  return published.value_or(0);
}

void Tier::prepare(int64_t step) const {
  if (is_present(checkpoint_at(step).path)) {
    throw Error("it exists already; move it away, or choose another folder for the checkpoints");
  }
  create_folders(folder_);
  remove_tree(unfinished_path(step));
  if (team_.workers() > 1) {
    remove_tree(team_.scratch());
    create_folders(team_.scratch());
  }
}

size_t Tier::publish(int64_t step) const {
  const fs::path unfinished = unfinished_path(step);
  const fs::path committed = checkpoint_at(step).path;
  sync_tree(unfinished);
  const size_t bytes = size_of_tree(unfinished);
  try {
    rename_durably(unfinished, committed);
  } catch (const FileError&) {
    if (!is_present(unfinished)) {
      std::error_code ignored;
      fs::rename(committed, unfinished, ignored);  // Renamed, but not durably.
    }
    throw;
  }
  return bytes;
}

void Tier::prune(const Retention& retention, int64_t committed) {
  if (retention.keeps_all() || !team_.leads()) {
    return;
  }
  const auto warning_on_failure = [](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      log::warning(std::format("an old checkpoint stays: {}", error.what()));
    }
  };
  std::vector<int64_t> steps;
  warning_on_failure([&] {
    for (const StoredCheckpoint& checkpoint : list()) {
      if (checkpoint.step <= committed && owner_of(checkpoint) == Owner::this_run) {
        steps.push_back(checkpoint.step);
      }
    }
  });
  for (const int64_t step : retention.expired(steps)) {
    warning_on_failure([&] { discard(step); });
  }
}

void Tier::discard(int64_t step) {
  // Somebody may have put another checkpoint in its place since its owner was noted.
  owners_.erase(step);
  if (owner_of(checkpoint_at(step)) != Owner::this_run) {
    return;
  }
  owners_.erase(step);
  const fs::path unfinished = unfinished_path(step);
  remove_tree(unfinished);
  rename_durably(checkpoint_at(step).path, unfinished);
  remove_tree(unfinished);
}

}  // namespace trainer::sdk
