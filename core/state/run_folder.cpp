#include "state/run_folder.h"

#include <algorithm>
#include <format>
#include <random>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/data.h>
#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "observe/events.h"
#include "state/run_log.h"
#include "state/same_everywhere.h"

namespace trainer {
namespace {

constexpr int64_t identity_version = 1;
constexpr size_t identity_size_limit = 16U << 20U;

std::string to_text(const RunIdentity& identity) {
  return nlohmann::ordered_json{{"version", identity_version},
                                {"id", identity.id},
                                {"began", identity.began},
                                {"resume", identity.resume},
                                {"config_file", identity.config_file},
                                {"branch", identity.branch},
                                {"rollbacks", identity.rollbacks},
                                {"starts", identity.starts},
                                {"guard",
                                 {{"rollbacks", identity.guard.rollbacks},
                                  {"diverged_at", identity.guard.diverged_at},
                                  {"went_back_to", identity.guard.went_back_to},
                                  {"skipped_steps", identity.guard.skipped_steps}}}}
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

RunIdentity identity_in(const nlohmann::json& json) {
  const nlohmann::json& guard = json.at("guard");
  return {.id = json.at("id"),
          .began = json.at("began"),
          .resume = json.at("resume"),
          .config_file = json.value("config_file", ""),
          .branch = json.at("branch"),
          .rollbacks = json.at("rollbacks"),
          .starts = json.at("starts"),
          .guard = {.rollbacks = guard.at("rollbacks"),
                    .diverged_at = guard.at("diverged_at"),
                    .went_back_to = guard.value("went_back_to", int64_t{0}),
                    .skipped_steps = guard.at("skipped_steps")}};
}

bool needs_copy(const std::vector<std::filesystem::path>& files,
                const std::filesystem::path& folder) {
  return !files.empty() && !sdk::is_inside(files.front().parent_path(), folder);
}

std::string random_id() {
  std::random_device bits;
  return std::format("{:08x}{:08x}{:08x}{:08x}", bits(), bits(), bits(), bits());
}

RunIdentity identity_of_rank_0(const RunIdentity& mine, World& world) {
  return identity_in(nlohmann::json::parse(from_rank_0(world, "run identity", to_text(mine))));
}

}  // namespace

void RunIdentity::begin_branch(int64_t from_step, bool is_rollback) {
  ++branch;
  const auto add_to = [&](Forks& forks) {
    // The new fork rules out all that these forks did.
    std::erase_if(forks, [&](const auto& fork) { return fork.second >= from_step; });
    forks.emplace_back(branch, from_step);
  };
  add_to(starts);
  if (is_rollback) {
    add_to(rollbacks);
  }
}

bool RunIdentity::has_abandoned(int64_t its_branch, const StoredCheckpoint& checkpoint) const {
  return std::ranges::any_of(
      checkpoint.tier == persistent_tier ? rollbacks : starts,
      [&](const auto& fork) { return fork.first > its_branch && checkpoint.step > fork.second; });
}

RunIdentity read_identity(const std::filesystem::path& run_dir) {
  const std::filesystem::path file = RunFolder::identity_file(run_dir);
  if (!sdk::is_present(file)) {
    return {};
  }
  const auto damaged = [&](const std::exception& error) {
    return Refusal(std::format(
        "cannot read {}: {}. Delete that file, and leave out run.resume, to resume from the newest "
        "persistent checkpoint; if it is another program's, choose another run.dir",
        file.string(), error.what()));
  };
  try {
    const auto json = nlohmann::json::parse(sdk::read_file(file, identity_size_limit));
    if (const int64_t version = json.at("version"); version > identity_version) {
      throw Refusal(std::format("{} has version {}, and this trainer reads up to {}; upgrade it",
                                file.string(), version, identity_version));
    }
    return identity_in(json);
  } catch (const nlohmann::json::exception& error) {
    throw damaged(error);
  } catch (const sdk::FileError& error) {
    throw damaged(error);
  }
}

std::string shared_random_id(World& world) {
  return from_rank_0(world, "random id", random_id());
}

RunIdentity begin_run(const std::string& id, World& world) {
  return identity_of_rank_0({.id = id.empty() ? random_id() : id, .began = unix_seconds()}, world);
}

std::filesystem::path default_run_dir(const std::string& name) {
  return std::filesystem::current_path() / "runs" / name;
}

void resolve_run_dir(Configuration& configuration, const std::filesystem::path& config_file) {
  const std::string name =
      !config_file.empty()
          ? config_file.stem().string()
          : std::format("{}-{}-{}",
                        configuration.component(Kind::data).create<DataSource>()->label(),
                        configuration.component(Kind::backend).factory->name,
                        configuration.core("checkpoint").string("name"));
  configuration.core("run").resolve("dir", default_run_dir(name).string());
}

RunFolder::RunFolder(std::filesystem::path path, World& world) : path_(std::move(path)) {
  if (world.rank() == 0) {
    lock_.emplace(path_);
    identity_ = read_identity(path_);
    refuse_to_overwrite(config_file(path_));
    refuse_to_overwrite(metrics_file());
  }
  identity_ = identity_of_rank_0(identity_, world);
}

// A run whose run.json was deleted is still known by its events.
void RunFolder::refuse_to_overwrite(const std::filesystem::path& entry) const {
  if (identity_.id.empty() && sdk::is_present(entry) && !has_our_events(path_)) {
    throw Refusal(std::format(
        "the run would overwrite {}, which no run wrote; choose another run.dir", entry.string()));
  }
}

void RunFolder::record(const RunIdentity& identity, std::string_view config) {
  if (!sdk::FolderLock::is_held_here(path_)) {
    throw Error(std::format("{} is no longer this run's folder: it has been deleted or moved",
                            path_.string()));
  }
  identity_ = identity;
  sdk::write_file_atomically(identity_file(path_), to_text(identity) + '\n');
  sdk::write_file_atomically(config_file(path_), config);
}

void RunFolder::check_room_for_tokenizer(const std::vector<std::filesystem::path>& files) const {
  const std::filesystem::path folder = tokenizer_folder(path_);
  if (needs_copy(files, folder)) {
    refuse_to_overwrite(folder);
  }
}

void RunFolder::keep_tokenizer(const std::vector<std::filesystem::path>& files) const {
  const std::filesystem::path folder = tokenizer_folder(path_);
  if (!needs_copy(files, folder)) {
    return;
  }
  sdk::copy_files(files, folder);
  for (const std::filesystem::path& kept : sdk::list_folder(folder)) {
    if (std::ranges::count(files, kept.filename(), &std::filesystem::path::filename) == 0) {
      sdk::remove_if_possible(kept);  // It belongs to an earlier tokenizer.
    }
  }
}

}  // namespace trainer
