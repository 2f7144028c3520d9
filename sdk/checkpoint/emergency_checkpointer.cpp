#include <trainer/sdk/checkpoint/emergency_checkpointer.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <iterator>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/host_part.h>
#include <trainer/sdk/checkpoint/local_folder.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

// The first byte of what a worker reports after a local save; the highest counts.
constexpr char has_committed = '0';
constexpr char has_failed = '1';
constexpr char has_diverged = '2';

}  // namespace

void EmergencyCheckpointer::declare_options(Options& options) {
  PersistentCheckpointer::declare_options(options);
  options
      .declare(
          "local_dir", OptionType::path,
          "The folder for local checkpoints, in which each host gets a private folder for the run")
      .by_default_from("/dev/shm, or the folder for temporary files if that is too small")
      .per_host()
      .also_for(OptionUse::reading)
      .on_resume(OnResume::harmless)
      .solves(RunProblem::ram_disk_memory, "put checkpoint.local_dir on a disk");
  declare_rule(
      options, "local_every", OptionType::integer,
      "Save a local checkpoint every N steps; auto saves as often as 1% of the run's time allows")
      .at_least(1)
      .words({"auto"})
      .by_default("auto")
      .in_summary();
  declare_rule(options, "local_keep", OptionType::integer,
               "How many of the latest local checkpoints to keep")
      .at_least(1)
      .at_most(1e6)
      .by_default(1);
}

EmergencyCheckpointer::EmergencyCheckpointer(Options& options,
                                             std::unique_ptr<CheckpointFormat> format)
    : PersistentCheckpointer(options, std::move(format)),
      local_dir_(options.has("local_dir") ? options.string("local_dir") : ""),
      local_retention_{.latest = options.integer("local_keep")},
      local_saver_(options.boolean("async")) {
  if (!options.is("local_every", "auto")) {
    local_every_ = options.integer("local_every");
  }
}

std::optional<fs::path> EmergencyCheckpointer::find_local_folder(const fs::path& run_dir,
                                                                 const std::string& run_id) const {
  return LocalFolder(local_dir_, run_dir, run_id).find();
}

std::vector<StoredCheckpoint> EmergencyCheckpointer::list(const fs::path& run_dir,
                                                          const std::string& run_id) const {
  std::vector<StoredCheckpoint> found = PersistentCheckpointer::list(run_dir, run_id);
  if (const auto folder = find_local_folder(run_dir, run_id)) {
    std::ranges::copy(Tier(local_tier, *folder, format()).list(), std::back_inserter(found));
    std::ranges::stable_sort(found, {}, &StoredCheckpoint::step);
  }
  return found;
}

SaveMemory EmergencyCheckpointer::memory_for(const SaveSizes& sizes) const {
  const bool is_in_memory = local_dir_.empty() || is_on_ram_disk(local_dir_);
  const bool stages = sizes.is_on_device || (!is_in_memory && local_saver_.in_background());
  const size_t bytes = local_bytes(sizes);
  // The first save waits for the frozen base, and does so with a copy.
  const bool awaits_base = bytes < sizes.of_its_host && local_saver_.in_background();
  return {.staging = PersistentCheckpointer::memory_for(sizes).staging +
                     (stages || awaits_base ? bytes : 0),
          .ram_disk = is_in_memory ? bytes * (local_retention_.latest.value_or(1) + 1) : 0};
}

size_t EmergencyCheckpointer::local_bytes(const SaveSizes& sizes) const {
  return sizes.of_its_host -
         (stores_frozen_once() ? std::min(sizes.constant, sizes.of_its_host) : 0);
}

void EmergencyCheckpointer::claim(const CheckpointSetup& setup) {
  PersistentCheckpointer::claim(setup);
  total_bytes_ = setup.total_state_bytes;
  const CheckpointSetup repeated = without_base(setup);
  cost_seconds_ = static_cast<double>(repeated.state_bytes) / SavePolicy::guessed_bytes_per_second;
  everyone_ = Team(setup.coordinator, "checkpoint/hosts", {});
  try {
    everyone_.together([&] {
      try {
        claim_local(repeated);
      } catch (const FileError& error) {
        throw Refusal(std::format("the local tier (checkpoint.local_dir): {}", error.what()));
      }
    });
  } catch (...) {
    local_.reset();
    created_.reset();
    throw;
  }
}

void EmergencyCheckpointer::claim_local(const CheckpointSetup& setup) {
  const auto bytes_of = [&](size_t workers) {
    return std::min(std::max(setup.total_state_bytes, setup.state_bytes),
                    setup.state_bytes * workers);
  };
  const LocalFolder place(local_dir_, setup.run_dir, setup.run_id);
  const fs::path folder =
      place.choose(bytes_of(setup.local_workers) * (*local_retention_.latest + 1));
  created_.emplace(folder);
  everyone_.meet();  // So that each has seen the same.
  create_private_folder(folder);
  is_in_memory_ = is_on_ram_disk(folder);
  const std::vector<int> members = workers_sharing(folder, everyone_);
  local_.emplace(local_tier, folder, format())
      .claim({.run_id = setup.run_id,
              .state_bytes = setup.state_bytes,
              .coordinator = setup.coordinator,
              .total_state_bytes = bytes_of(members.size())},
             members);
  if (!local_->team().leads()) {
    return;
  }
  if (local_dir_.empty() && !is_in_memory_) {
    log::warning(std::format(
        "the RAM disk has too little room, so the local tier is in {}; checkpoint.local_dir names "
        "another place",
        folder.string()));
  }
  for (const fs::path& leftover : place.leftovers()) {
    log::warning(std::format(
        "{} is the local tier of an earlier run in {}; delete it to free {} MB", leftover.string(),
        setup.run_dir.string(), (size_of_tree(leftover) + 999'999) / 1'000'000));
  }
  for (const fs::path& other : place.of_other_paths()) {
    if (const std::vector saved = Tier(local_tier, other, format()).list(); !saved.empty()) {
      log::warning(
          std::format("{} is not used, since the run saved it under another run.dir. Unless a copy "
                      "of the run is still in use there, delete it to free the space",
                      saved.back().path.string()));
    }
  }
}

void EmergencyCheckpointer::start(const std::optional<StoredCheckpoint>& restored) {
  local_saver_.wait_durable();
  PersistentCheckpointer::start(restored);
  latest_step_ = restored ? restored->step : 0;
  std::optional<int64_t> last_kept;
  whole_step_.reset();
  if (restored && restored->tier == local_tier) {
    last_kept = whole_step_ = restored->step;
  } else if (restored) {
    // A sound local one of the same step would have been preferred to a persistent one.
    last_kept = restored->step - (restored->tier == persistent_tier ? 1 : 0);
  }
  everyone_.together([&] { local_->rewind_to(last_kept); });
}

TierSet EmergencyCheckpointer::due(const SaveMoment& moment) {
  return PersistentCheckpointer::due(moment) | (is_local_due(moment) ? local_bit : 0);
}

bool EmergencyCheckpointer::is_local_due(const SaveMoment& moment) {
  now_ = moment.now;
  latest_began_ = std::min(latest_began_.value_or(now_), now_);
  if (moment.step <= latest_step_) {
    return false;
  }
  // A local save commits well before a persistent one, which may outlast the grace period.
  if (moment.preempted) {
    return true;
  }
  if (must_wait_for_the_best()) {
    return false;
  }
  if (local_every_) {
    return moment.step % *local_every_ == 0;
  }
  return everyone_.leads() && unfinished_ == 0 && !moment.finished &&
         (now_ - *latest_began_) * SavePolicy::share_of_the_time >= cost_seconds_;
}

std::vector<SaveStart> EmergencyCheckpointer::save(const SaveRequest& request) {
  const StateTree state = prepare_save(request);
  SaveRequest marked = request;
  marked.state = &state;
  std::vector<SaveStart> starts;
  if ((request.tiers & local_bit) != 0) {
    starts.push_back(local_saver_.save(state, local_->checkpoint_at(request.step),
                                       [this, base = base_name()](Save& save) {
                                         save.frozen_base = base;
                                         save_locally(save);
                                       }));
    latest_step_ = request.step;
    latest_began_ = now_;
    ++unfinished_;
  }
  if ((request.tiers & persistent_bit) != 0) {
    starts.push_back(save_persistently(marked));
  }
  return starts;
}

void EmergencyCheckpointer::commit_on_this_host(Save& save) {
  Team& team = local_->team();
  team.together([&] {
    save.state = host_part_of(save.state, total_bytes_, team);
    save.leave_out_base();
    const bool awaits_base =
        save.frozen_base.valid() &&
        save.frozen_base.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    // Writing to a RAM disk is itself the one copy.
    const bool copies = local_saver_.in_background() && (!is_in_memory_ || awaits_base);
    save.stage(copies ? Staging::Copy::changing_arrays : Staging::Copy::device_arrays);
    save.outcome.is_tolerable = false;
    save.require_finite();
    save.outcome.is_tolerable = true;
    save.refer_to_base();
    if (frozen_base() != nullptr && team.leads()) {
      frozen_base()->link_from(local_->folder());
    }
  });
  save.note_commit(local_->commit(save.state, save.outcome.checkpoint.step, Caching::avoid));
}

void EmergencyCheckpointer::save_locally(Save& save) {
  SaveOutcome& outcome = save.outcome;
  outcome.is_tolerable = true;
  std::string report{has_committed};
  try {
    commit_on_this_host(save);
  } catch (const std::exception& error) {
    report = std::format("{}{}", outcome.is_tolerable ? has_failed : has_diverged, error.what());
  }
  save.release_arrays();

  const std::vector<std::string> reports = everyone_.exchange(report);
  const auto worst =
      std::ranges::max_element(reports, {}, [](const std::string& sent) { return sent.front(); });
  if (worst->front() == has_committed) {
    whole_step_ = outcome.checkpoint.step;
  }
  // Another host may have nothing newer to go with this one's part of that step.
  if (report.front() == has_committed) {
    Retention retention = local_retention_;
    retention.steps = more_local_steps();
    retention.steps.insert(whole_step_.value_or(outcome.checkpoint.step));
    local_->prune(retention, outcome.checkpoint.step);
  }
  if (worst->front() != has_committed) {
    outcome.is_tolerable = worst->front() == has_failed;
    throw Error(*worst == report ? report.substr(1)
                                 : std::format("on the host of rank {}: {}",
                                               worst - reports.begin(), worst->substr(1)));
  }
}

void EmergencyCheckpointer::wait_copied() {
  local_saver_.wait_copied();
  PersistentCheckpointer::wait_copied();
}

void EmergencyCheckpointer::wait_durable() {
  local_saver_.wait_durable();
  PersistentCheckpointer::wait_durable();
}

std::vector<SaveOutcome> EmergencyCheckpointer::take_outcomes() {
  std::vector<SaveOutcome> outcomes = local_saver_.take_outcomes();
  for (const SaveOutcome& outcome : outcomes) {
    --unfinished_;
    cost_seconds_ = cost_of(outcome);
  }
  std::ranges::copy(PersistentCheckpointer::take_outcomes(), std::back_inserter(outcomes));
  return outcomes;
}

void EmergencyCheckpointer::finish() {
  // The persistent commit of the last step is the leader's, and all have heard of it by now.
  if (!local_->team().leads()) {
    return;
  }
  // They are pruned one by one first, so that a kill leaves no partial checkpoint under a step's
  // name.
  local_->prune({.latest = 0}, latest_step_);
  if (!remove_if_possible(local_->folder())) {
    log::warning(
        std::format("the local tier in {} could not be removed; delete it to free the space",
                    local_->folder().string()));
  }
}

}  // namespace trainer::sdk
