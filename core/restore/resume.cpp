#include "restore/resume.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/notes.h>

#include "restore/data_position.h"
#include "state/same_everywhere.h"

namespace trainer {
namespace {

bool is_shared(const StoredCheckpoint& checkpoint) {
  return checkpoint.tier == persistent_tier;
}

std::string describe_steps(const std::vector<StoredCheckpoint>& checkpoints) {
  std::string steps;
  for (const StoredCheckpoint& stored : checkpoints) {
    steps += std::format("{}step {}{}", steps.empty() ? "" : ", ", stored.step,
                         is_shared(stored) ? "" : " (" + stored.tier + ")");
  }
  return steps.empty() ? "none" : steps;
}

/// What a worker makes of its host's copy of a checkpoint.
struct Finding {
  std::string damage;
  /// This is empty if the worker has no usable copy.
  std::string start_id;
};

std::vector<Finding> exchange(World& world, const Finding& mine) {
  std::string bytes;
  sdk::put_text(bytes, mine.damage);
  std::vector<Finding> all;
  for (const std::string& sent : world.exchange("opened", bytes + mine.start_id)) {
    sdk::ByteReader note(sent, "a worker's message");
    Finding& finding =
        all.emplace_back(Finding{std::string(note.text()), std::string(note.rest())});
    if (!finding.damage.empty() && world.workers() > 1) {
      finding.damage.insert(0, std::format("rank {}: ", all.size() - 1));
    }
  }
  return all;
}

/// The first rank with the attempt that most workers have; -1 if none has any.
int first_holder(const std::vector<Finding>& findings) {
  std::map<std::string, int> holders;
  for (const Finding& finding : findings) {
    holders[finding.start_id] += finding.start_id.empty() ? 0 : 1;
  }
  const auto best = std::ranges::max_element(
      findings, {}, [&](const Finding& one) { return holders[one.start_id]; });
  return best->start_id.empty() ? -1 : static_cast<int>(best - findings.begin());
}

void interpret(SavedRun& saved) {
  const std::filesystem::path& path = saved.stored.path;
  saved.record = read_record(saved.scalars, path);
  saved.settings =
      parse_settings(saved.record.config, "the configuration in " + path.string(), path);
}

/// Under a wrong name, the steps up to the one in the name would count as saved.
void check_name(const SavedRun& saved) {
  if (saved.record.progress.step != saved.stored.step) {
    throw Refusal(std::format("{} holds step {}; name it after that step, or move it away",
                              saved.stored.path.string(), saved.record.progress.step));
  }
}

/// Gives every worker the holder's scalars, and takes the readers of other attempts away.
void adopt(SavedRun& saved, const std::vector<Finding>& findings, int holder, World& world) {
  std::string mine;
  if (world.rank() == holder) {
    sdk::put_text(mine, saved.stored.path.native());
    sdk::put_scalars(mine, saved.scalars);
  }
  const std::string theirs = world.exchange("scalars", mine)[holder];
  sdk::ByteReader note(theirs, "a worker's message");
  if (const std::string_view path = note.text();
      findings[world.rank()].start_id != findings[holder].start_id) {
    saved.reader.reset();
    saved.stored.path = path;
  }
  saved.scalars = sdk::take_scalars(note);
  interpret(saved);
}

}  // namespace

ResumePoint::ResumePoint(const Assembly& assembly, const RunFolder& folder,
                         const MemoryTier& snapshots)
    : assembly_(assembly),
      world_(assembly.world()),
      folder_(folder),
      snapshots_(snapshots),
      run_(assembly.configuration().core("run")),
      goes_back_(!run_.is("resume", "auto") &&
                 run_.value("resume").to_toml() != folder.identity().resume) {
  list_all_hosts();
  if (goes_back_ && run_.is("resume", "never")) {
    refuse_other_runs();
    return;
  }
  newest_listed_ = remaining_.empty() ? -1 : remaining_.back().step;
  has_listed_persistent_ = std::ranges::any_of(remaining_, is_shared);
  if (goes_back_) {
    keep_only(run_.integer("resume"));
  }
  open_next();
}

void ResumePoint::list_all_hosts() {
  std::vector<StoredCheckpoint> own;
  if (const Checkpointer* checkpointer = assembly_.checkpointer()) {
    own = checkpointer->list(folder_.path(), folder_.identity().id);
  }
  for (const int64_t step : snapshots_.steps()) {
    own.push_back({step, std::string(memory_tier), "a worker's memory"});
  }
  std::string mine;
  for (const StoredCheckpoint& stored : own) {
    if (is_shared(stored)) {
      remaining_.push_back(stored);
    } else {
      sdk::put_varint(mine, stored.step);
      sdk::put_text(mine, stored.tier);
    }
  }
  require_same_files(world_, "checkpoints", describe_steps(remaining_));
  static_assert(memory_tier > local_tier, "of one step, the last is tried first");
  std::map<std::pair<int64_t, std::string>, std::filesystem::path> others;
  for (const std::string& sent : world_.exchange("local checkpoints", mine)) {
    for (sdk::ByteReader note(sent, "a worker's message"); !note.rest().empty();) {
      others.try_emplace({note.varint(), std::string(note.text())});
    }
  }
  for (const StoredCheckpoint& stored : own) {
    if (!is_shared(stored)) {
      others[{stored.step, stored.tier}] = stored.path;
    }
  }
  for (const auto& [key, path] : others) {
    remaining_.push_back({key.first, key.second, path});
  }
  std::ranges::stable_sort(remaining_, {}, &StoredCheckpoint::step);
}

void ResumePoint::keep_only(int64_t step) {
  const std::string steps = describe_steps(remaining_);
  std::erase_if(remaining_, [&](const StoredCheckpoint& stored) { return stored.step != step; });
  if (remaining_.empty()) {
    run_.refuse("resume", std::format("the run in {} has no checkpoint of that step; it has {}",
                                      folder_.path().string(), steps));
  }
}

// Another run's checkpoints would be left in place, and make the saves of those steps fail.
void ResumePoint::refuse_other_runs() const {
  for (const StoredCheckpoint& stored : remaining_) {
    try {
      const auto reader = is_shared(stored) ? assembly_.checkpointer()->open(stored.path) : nullptr;
      if (reader && (has_record(reader->scalars()) || !run_.has("init_from")) &&
          read_record(reader->scalars(), stored.path).id != folder_.identity().id) {
        run_.refuse("resume", std::format("{} belongs to another run, and so is not set aside; "
                                          "choose another folder for the checkpoints",
                                          stored.path.string()));
      }
    } catch (const Damage& damage) {
      log::debug(damage.what());
    }
  }
}

void ResumePoint::open_next() {
  while (!remaining_.empty() && !open_newest()) {
  }
  if (saved_) {
    require_same_files(world_, "checkpoints", "those of the run " + saved_->record.id);
  } else if (goes_back_) {
    run_.refuse("resume", std::format("that step cannot be restored:\n{}Name another", reasons_));
  } else if (met_damage_ && folder_.identity().id.empty() && run_.has("init_from")) {
    log::warning("a new run skips these checkpoints:\n" + reasons_.substr(0, reasons_.size() - 1));
  } else if (met_damage_) {
    throw Refusal(std::format(
        "every checkpoint of the run in {} is damaged:\n{}Restore one from a backup, or start "
        "again with run.resume=never or in another run.dir",
        folder_.path().string(), reasons_));
  }
}

bool ResumePoint::open_newest() {
  SavedRun saved{.stored = remaining_.back()};
  const RunIdentity& identity = folder_.identity();
  const bool is_snapshot = saved.stored.tier == memory_tier;
  Finding mine;
  std::string unusable = "the run has rolled back past it";
  try {
    if (!saved.stored.path.empty()) {
      saved.reader = is_snapshot ? snapshots_.open(saved.stored.step)
                                 : assembly_.checkpointer()->open(saved.stored.path);
      if (!saved.reader) {
        throw Damage(saved.stored.path.string() + " is no longer recognised as a checkpoint");
      }
      saved.reader->arrays();  // One in a bucket is downloaded now, while damage can be agreed on.
      saved.scalars = saved.reader->scalars();
    }
    // A run may continue in the folder of the program that it took over from.
    if (saved.reader && is_shared(saved.stored) && !has_record(saved.scalars) &&
        (!identity.id.empty() || run_.has("init_from"))) {
      unusable = saved.stored.path.string() + " was not written by a run of trainer";
    } else if (saved.reader) {
      interpret(saved);
      check_name(saved);
      const bool is_ours = saved.record.id == identity.id;
      if (is_ours ? !identity.has_abandoned(saved.record.branch, saved.stored)
                  : is_shared(saved.stored)) {
        // A worker may have kept its snapshot over several starts from that same step.
        mine.start_id = "of " + (is_snapshot ? "any" : saved.record.start_id);
      }
    }
  } catch (const Damage& damage) {
    mine.damage = damage.what();
  }
  const std::vector<Finding> findings = exchange(world_, mine);
  const auto damaged =
      std::ranges::find_if(findings, [](const auto& one) { return !one.damage.empty(); });
  const int holder = first_holder(findings);
  if (damaged != findings.end() && (holder < 0 || is_shared(saved.stored))) {
    skip_newest(damaged->damage, true);
    return false;
  }
  if (holder < 0) {
    skip_newest(unusable, false);
    return false;
  }
  if (damaged != findings.end()) {
    met_damage_ = true;
    reasons_ += std::format("  step {}: {}\n", saved.stored.step, damaged->damage);
    log::warning("skipping one host's copy: " + damaged->damage);
  }
  if (!is_shared(saved.stored)) {
    adopt(saved, findings, holder, world_);
  }
  saved_ = std::move(saved);
  return true;
}

void ResumePoint::skip_newest(const std::string& reason, bool is_damaged) {
  const StoredCheckpoint stored = remaining_.back();
  const std::string line = std::format("step {}: {}", stored.step, reason);
  reasons_ += "  " + line + '\n';
  met_damage_ = met_damage_ || is_damaged;
  saved_.reset();
  remaining_.pop_back();
  if (!remaining_.empty() || !(met_damage_ || goes_back_)) {
    // A `membership` event already reports what skipping a snapshot has cost.
    (stored.tier == memory_tier ? log::debug : log::warning)(
        std::format("skipping the {}{}checkpoint of {}", is_damaged ? "damaged " : "",
                    is_shared(stored) ? "" : stored.tier + ' ', line));
  }
}

void ResumePoint::check_forms(const std::vector<StateArray>& arrays) const {
  const auto form_of = [](const auto& array) {
    return std::format("{} {}", name_of(array.dtype), describe(array.shape));
  };
  std::map<StatePath, std::string> forms;
  for (const StoredArray& stored : saved_->reader->arrays()) {
    forms[stored.path] = form_of(stored);
  }
  for (const StateArray& array : arrays) {
    const std::string absent = saved_->reader->facts().is_partial ? form_of(array) : "missing";
    const std::string& stored = forms.try_emplace(array.path, absent).first->second;
    if (stored != form_of(array)) {
      throw Refusal(std::format("{} is {} in {}, but this configuration needs {}",
                                describe(array.path), stored, saved_->stored.path.string(),
                                form_of(array)));
    }
  }
}

std::optional<FillReport> ResumePoint::try_restoring() {
  const std::vector<StateArray> arrays = assembly_.state_arrays();
  if (saved_->reader) {
    check_forms(arrays);
  }
  try {
    const FillReport report =
        fill_state(assembly_, arrays, saved_->reader.get(),
                   is_shared(saved_->stored) ? Holders::all_alike : Holders::each_own);
    saved_->reader.reset();
    restore_components(assembly_.stateful_components(), saved_->scalars);
    continue_data(assembly_, saved_->scalars);
    return report;
  } catch (const Incomplete& gap) {
    skip_newest(gap.what(), false);
  } catch (const Damage& damage) {
    skip_newest(damage.what(), true);
  }
  open_next();
  return std::nullopt;
}

void ResumePoint::update(RunIdentity& identity) const {
  identity.resume = run_.value("resume").to_toml();
  identity.branch = std::max(identity.branch, saved_ ? saved_->record.branch : 0);
  identity.begin_branch(saved_ ? saved_->stored.step : -1, goes_back_);
}

}  // namespace trainer
