#include <trainer/sdk/checkpoint/bucket_tier.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/frozen_base.h>
#include <trainer/sdk/checkpoint/local_folder.h>
#include <trainer/sdk/checkpoint/probes.h>
#include <trainer/sdk/storage/download_cache.h>
#include <trainer/sdk/storage/transfer.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// Holds the files that the workers of several hosts pass to each other during a save.
constexpr const char* scratch_in_bucket = ".scratch";

}  // namespace

BucketTier::BucketTier(const fs::path& url, const CheckpointFormat& format)
    : Tier(persistent_tier, BucketUrl(url.native()).text(), format), url_(url.native()) {}

std::vector<StoredCheckpoint> BucketTier::list() const try {
  std::vector<StoredCheckpoint> found;
  for (const std::string& name : commits_in(url_)) {
    if (const std::optional<int64_t> step = format().step_in(name)) {
      found.push_back({*step, std::string(persistent_tier), (url_ / name).text()});
    }
  }
  std::ranges::stable_sort(found, {}, &StoredCheckpoint::step);
  return found;
} catch (const FileError& error) {
  throw Refusal(error.what());
}

void BucketTier::require_own_folder() {
  if (team().leads()) {
    check_own_folder();
  }
}

Team BucketTier::team_for(Coordinator* coordinator, const std::string& subfolder) const {
  Team team(coordinator, "checkpoint/bucket/" + subfolder, uploads_ / subfolder / ".scratch");
  if (has_other_hosts_) {
    const BucketUrl shared = url_ / scratch_in_bucket / subfolder;
    team.use_courier(
        {.send = [=](const fs::path& file) { upload(file, shared / file.filename().native()); },
         .fetch =
             [=](const fs::path& file) {
               const BucketUrl url = shared / file.filename().native();
               for (const ObjectInfo& object : url.objects()) {
                 download_all(url, std::array{Download{object, file}});
               }
             }});
  }
  return team;
}

void BucketTier::take_folder(const CheckpointSetup& setup) {
  uploads_ = setup.run_dir / ".uploads";
  tokenizer_ = setup.tokenizer_folder;
  created_.emplace(uploads_);
  team().together([&] {
    try {
      team().meet();  // So that each has seen which folders were there.
      create_folders(uploads_, Synced::later);
      const std::vector<int> on_host = workers_sharing(uploads_, team());
      leads_host_ = on_host.front() == team().rank();
      has_other_hosts_ = std::ssize(on_host) < team().workers();
      check_file_size_limit(uploads_, setup.state_bytes);
      if (team().leads()) {
        lease_.emplace(url_);
        refuse_strangers();
      }
      if (leads_host_) {
        std::ranges::for_each(list_folder(uploads_), remove_tree);
        const bool joins = team().leads() && team().workers() > 1 && format().joins_shares();
        check_room(uploads_, 0,
                   joins ? 2 * setup.total_state_bytes : setup.state_bytes * on_host.size(),
                   "run.dir");
      }
    } catch (const FileError& error) {
      throw Refusal(error.what());
    }
  });
  team() = team_for(setup.coordinator, "step");
}

// A run would begin anew beside checkpoints that somebody has copied there.
void BucketTier::refuse_strangers() const {
  for (const std::string& name : strangers_in(url_)) {
    if (format().step_in(name) || name == tokenizer_in_bucket) {
      throw Refusal(std::format(
          "{} is in the way, and no run has committed it there; give the run a folder of its own "
          "as checkpoint.dir. To begin from a checkpoint, name it as run.init_from; to resume from "
          "one, put it into the new folder with `trainer ckpt convert`",
          (url_ / name).text()));
    }
  }
}

void BucketTier::remove_unfinished() {
  for (const BucketUrl& folder : {url_, url_ / frozen_folder}) {
    for (const std::string& name : remove_unfinished_in(folder)) {
      log::info(std::format("removed the unfinished save {}", (folder / name).text()));
    }
  }
  remove_objects(url_ / scratch_in_bucket);
}

// This is rare enough to go through the local disk, and so needs nothing more of a service.
void BucketTier::move(const fs::path& from, const fs::path& to) {
  const BucketUrl source(from.native());
  remove_tree(cached_path_of(source));  // An earlier copy may be what was damaged.
  if (const fs::path copy = download(source); is_present(copy)) {
    StateScalars scalars;
    try {
      const auto reader = open_stored(from, format());
      scalars = reader ? reader->scalars() : scalars;
    } catch (const Damage& damage) {
      log::debug(damage.what());
    }
    upload_checkpoint(copy, BucketUrl(to.native()), scalars);
    remove_if_possible(copy);
  }
  remove_checkpoint(source);
}

void BucketTier::erase(const StoredCheckpoint& checkpoint) {
  check_own_folder();
  remove_checkpoint(BucketUrl(checkpoint.path.native()));
  inventory().remove(checkpoint.path);
}

// It goes up like a checkpoint, so that a kill leaves nothing that would count as a stranger's.
void BucketTier::upload_tokenizer() {
  if (!tokenizer_.empty() && is_present(tokenizer_)) {
    const BucketUrl url = url_ / tokenizer_in_bucket;
    const std::vector<fs::path> files = list_folder(tokenizer_);
    if (!is_stored(url.text())) {
      remove_checkpoint(url);
      upload_checkpoint(tokenizer_, url, {});
    } else {
      upload(tokenizer_, url);
    }
    for (const std::string& name : url.names()) {
      if (std::ranges::count(files, fs::path(name), &fs::path::filename) == 0) {
        (url / name).remove();
      }
    }
  }
  tokenizer_.clear();
}

Commit BucketTier::try_commit(const StateTree& state, int64_t step, Caching /*caching*/) {
  team().together([&] { team().require_same(std::format("saves step {}", step)); });
  const BucketUrl url(checkpoint_at(step).path.native());
  return write_and_upload(state, url, team(), [&] { upload_tokenizer(); });
}

void BucketTier::commit_apart(const StateTree& state, const fs::path& path, Team& team) const {
  const BucketUrl url(path.native());
  // It is damaged, if it is there.
  write_and_upload(state, url, team, [&] { remove_checkpoint(url); });
}

Commit BucketTier::write_and_upload(const StateTree& state, const BucketUrl& url, Team& team,
                                    const std::function<void()>& prepare) const {
  const fs::path local = team.scratch().parent_path() / "files";
  Commit commit{url.text()};
  bool has_begun = false;
  bool is_committed = false;
  try {
    team.together([&] {
      if (team.leads()) {
        check_own_folder();
        prepare();
        begin_upload(url);
        has_begun = true;
      }
      if (leads_host_) {
        remove_tree(local.parent_path());
        create_folders(team.scratch(), Synced::later);
      }
      team.meet();
      Share share = share_of(state, team);
      share.caching = Caching::keep;
      format().write(share, local, team);
      team.meet();
      uint64_t sent = 0;
      team.while_all_wait([&] {
        sent = leads_host_ && is_present(local) ? upload(local, url, check_after_a_stall()) : 0;
      });
      for (const std::string& bytes : team.exchange(std::to_string(sent))) {
        commit.bytes += std::stoull(bytes);
      }
      if (team.leads()) {
        check_own_folder();
        commit_upload(url, {commit.bytes, state.scalars});
        is_committed = true;
      }
    });
  } catch (...) {
    // A worker that is lost after the commit does not undo it.
    if (!is_committed) {
      team.together([&] { clear_traces(team, has_begun ? &url : nullptr); });
      throw;
    }
  }
  clear_traces(team, nullptr);
  return commit;
}

// A process that was stopped for long must not write over the files of one that has taken over.
std::function<void()> BucketTier::check_after_a_stall() const {
  return [this, began = std::chrono::system_clock::now()] {
    if (lease_ &&
        std::chrono::system_clock::now() - began > std::chrono::seconds(BucketLease::seconds / 3)) {
      check_own_folder();
    }
  };
}

void BucketTier::clear_traces(const Team& team, const BucketUrl* unfinished) const {
  const fs::path folder = team.scratch().parent_path();
  if (leads_host_) {
    remove_if_possible(folder);
  }
  try {
    if (unfinished != nullptr && is_own_folder()) {
      remove_checkpoint(*unfinished);
    }
    if (has_other_hosts_ && is_own_folder()) {
      remove_objects(url_ / scratch_in_bucket / folder.filename().native());
    }
  } catch (const Error& error) {
    log::debug(error.what());  // The next attempt, or the next start, removes them.
  }
}

std::unique_ptr<Tier> persistent_tier_at(const fs::path& folder, const CheckpointFormat& format) {
  if (is_bucket_url(folder.native())) {
    return std::make_unique<BucketTier>(folder, format);
  }
  return std::make_unique<Tier>(persistent_tier, folder, format);
}

}  // namespace trainer::sdk
