#include <trainer/sdk/checkpoint/persistent_checkpointer.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/conversion.h>
#include <trainer/sdk/checkpoint/host_part.h>
#include <trainer/sdk/checkpoint/slabs.h>

namespace trainer::sdk {

namespace fs = std::filesystem;

void PersistentCheckpointer::declare_options(Options& options) {
  options.declare("dir", OptionType::path, "The folder for the checkpoints")
      .by_default_from("checkpoints in the run folder")
      .per_host()
      .also_for(AlsoFor::reading)
      .on_resume(OnResume::harmless);
  SavePolicy::declare_options(options);
  options.declare("async", OptionType::boolean, "Write in the background, from a copy of the state")
      .by_default(true)
      .on_resume(OnResume::harmless);
  Retention::declare_options(options);
}

PersistentCheckpointer::PersistentCheckpointer(Options& options,
                                               std::unique_ptr<CheckpointFormat> format)
    : options_(&options),
      format_(std::move(format)),
      dir_(options.has("dir") ? options.string("dir") : ""),
      policy_(SavePolicy::from(options)),
      retention_(Retention::from(options)),
      saver_(options.boolean("async")) {}

fs::path PersistentCheckpointer::folder_for(const fs::path& run_dir) const {
  return dir_.empty() ? run_dir / "checkpoints" : dir_;
}

Tier& PersistentCheckpointer::claimed_tier() {
  if (!tier_) {
    throw std::logic_error("the checkpointer was used before `claim`");
  }
  return *tier_;
}

std::vector<StoredCheckpoint> PersistentCheckpointer::list(const fs::path& run_dir,
                                                           const std::string& /*run_id*/) const {
  return Tier(persistent_tier, folder_for(run_dir), *format_).list();
}

std::unique_ptr<CheckpointReader> PersistentCheckpointer::open(const fs::path& path) const {
  return with_parts_in_place(format_->open(path));
}

fs::path PersistentCheckpointer::convert(const Conversion& conversion) const {
  return sdk::convert(conversion, *format_);
}

SaveMemory PersistentCheckpointer::memory_for(const SaveSizes& sizes) const {
  const size_t of_host_arrays = saver_.in_background() ? sizes.own - sizes.constant : 0;
  return {.staging = sizes.is_on_device ? sizes.own : of_host_arrays};
}

void PersistentCheckpointer::claim(const CheckpointSetup& setup) {
  if (retention_.best && !setup.evaluates) {
    options_->refuse("keep_best", "no step before the last is evaluated; set eval.every");
  }
  try {
    tier_.emplace(persistent_tier, folder_for(setup.run_dir), *format_).claim(setup);
  } catch (...) {
    tier_.reset();
    throw;
  }
  committed_at_ = setup.run_began;
  if (tier_->team().leads()) {
    warn_of_idle_rules();
  }
}

void PersistentCheckpointer::warn_of_idle_rules() const {
  const bool saves_by_step = policy_.every > 0 || !policy_.steps.empty();
  const auto warn = [](std::string_view option, std::string_view remedy) {
    log::warning(std::format("checkpoint.{} keeps steps that were saved, and causes no save; {}",
                             option, remedy));
  };
  if (!saves_by_step && retention_.period &&
      retention_.period->rule == Retention::Period::Rule::multiple) {
    warn("keep_every", "set checkpoint.every too");
  }
  if (!saves_by_step && retention_.best) {
    warn("keep_best", "give checkpoint.every the period of eval.every");
  }
  for (const int64_t step : retention_.steps) {
    if (step == 0 ? !policy_.at_start && !policy_.steps.contains(0)
                  : !policy_.names_step_in(step - 1, step)) {
      warn("keep_steps", std::format("add {} to checkpoint.at_steps", step));
      break;
    }
  }
}

void PersistentCheckpointer::start(const std::optional<StoredCheckpoint>& restored) {
  saver_.wait_durable();
  note_outcomes();
  committed_step_.reset();
  unread_twin_.reset();
  if (const auto newest =
          claimed_tier().rewind_to(restored ? std::optional(restored->step) : std::nullopt)) {
    committed_step_ = newest->step;
    committed_at_ = format_->written_at(newest->path).value_or(committed_at_);
    if (restored && restored->step == newest->step && restored->tier != persistent_tier) {
      unread_twin_ = newest;
    }
  }
  is_behind_ = restored && policy_.names_step_in(committed_step_.value_or(0), restored->step);
}

bool PersistentCheckpointer::is_twin_damaged() {
  const std::optional<StoredCheckpoint> twin = unread_twin_;
  if (!twin || !claimed_tier().team().leads()) {
    return false;
  }
  try {
    const auto reader = format_->open(twin->path);
    if (!reader) {
      throw Damage(twin->path.string() + " is no longer recognised as a checkpoint");
    }
    for (const StoredArray& array : reader->arrays()) {
      read_in_slabs(*reader, array, [](const Slice&, std::span<const std::byte>) {});
    }
    unread_twin_.reset();
    return false;
  } catch (const Damage& damage) {
    log::warning(std::format("saving step {} again: {}", twin->step, damage.what()));
    return true;
  }
}

TierSet PersistentCheckpointer::due(const SaveMoment& moment) {
  note_outcomes();
  now_ = moment.now;
  // A commit in the future, by another host's clock, must not put saves off until then.
  committed_at_ = std::min(committed_at_, now_);
  const std::optional<int64_t> latest = pending_.empty() ? committed_step_ : pending_.back().step;
  if (latest && moment.step <= *latest) {
    // Once the run has finished, the twin is the only copy.
    return moment.finished && pending_.empty() && is_twin_damaged() ? persistent_bit : 0;
  }
  SavePolicy::Situation situation{.is_empty = !latest};
  // Hosts' clocks differ, so only one of them keeps the timer.
  if (pending_.empty() && claimed_tier().team().leads()) {
    situation.idle_seconds = now_ - committed_at_;
  }
  return is_behind_ || policy_.wants(moment, situation) ? persistent_bit : 0;
}

std::vector<SaveStart> PersistentCheckpointer::save(const SaveRequest& request) {
  if ((request.tiers & persistent_bit) == 0) {
    return {};
  }
  set_damaged_twin_aside(request.step);
  return {save_persistently(request)};
}

SaveStart PersistentCheckpointer::save_persistently(const SaveRequest& request) {
  check_metric(request.state->scalars);
  Tier& tier = claimed_tier();
  const auto work = [this, &tier, commit = work_for(request), step = request.step](Save& save) {
    commit(save);
    tier.prune(retention_, step);
  };
  SaveStart start = saver_.save(*request.state, tier.checkpoint_at(request.step), work);
  pending_.push_back({.step = request.step, .began = now_});
  is_behind_ = false;
  return start;
}

void PersistentCheckpointer::set_damaged_twin_aside(int64_t step) {
  if (const auto twin = std::exchange(unread_twin_, {}); twin && twin->step == step) {
    claimed_tier().rewind_to(step - 1);
  }
}

std::function<void(Save&)> PersistentCheckpointer::work_for(const SaveRequest& request) {
  const Caching caching = request.is_last ? Caching::keep : Caching::avoid;
  return [this, &tier = claimed_tier(), caching, step = request.step](Save& save) {
    tier.team().together([&] {
      save.stage(saver_.in_background() ? Staging::Copy::changing_arrays
                                        : Staging::Copy::device_arrays);
      if (!tier.team().leads()) {
        save.state.scalars.clear();
      }
      save.require_finite();
    });
    save.note_commit(tier.commit(save.state, step, caching));
  };
}

// Which metrics a model has is known only once it has been evaluated.
void PersistentCheckpointer::check_metric(const StateScalars& scalars) {
  if (retention_.best && scalars.contains({"run", "evaluation", "loss"}) &&
      !std::exchange(has_checked_metric_, true) && claimed_tier().team().leads() &&
      !scalars.contains({"run", "evaluation", retention_.best->metric})) {
    log::warning(
        std::format("the evaluation has no '{}', so checkpoint.keep_best keeps nothing; set "
                    "checkpoint.keep_best_by to a field of the `eval` event",
                    retention_.best->metric));
  }
}

void PersistentCheckpointer::wait_copied() {
  saver_.wait_copied();
}

void PersistentCheckpointer::wait_durable() {
  saver_.wait_durable();
}

std::vector<SaveOutcome> PersistentCheckpointer::take_outcomes() {
  note_outcomes();
  return std::exchange(outcomes_, {});
}

void PersistentCheckpointer::note_outcomes() {
  for (SaveOutcome& outcome : saver_.take_outcomes()) {
    if (outcome.failure.empty()) {
      committed_step_ = outcome.checkpoint.step;
      committed_at_ = pending_.front().began + outcome.durable_seconds;
    }
    pending_.pop_front();
    outcomes_.push_back(std::move(outcome));
  }
}

}  // namespace trainer::sdk
