#include <trainer/sdk/checkpoint/persistent_checkpointer.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

constexpr const char* tier_name = "persistent";
constexpr TierSet tier_bit = 1;

}  // namespace

void PersistentCheckpointer::declare_options(Options& options) {
  options.declare("dir", OptionType::path, "The folder for the checkpoints")
      .by_default_from("checkpoints in the run folder")
      .on_resume(OnResume::harmless);
  SavePolicy::declare_options(options);
  options.declare("async", OptionType::boolean, "Write in the background, from a copy of the state")
      .by_default(true)
      .on_resume(OnResume::harmless);
  Retention::declare_options(options);
}

PersistentCheckpointer::PersistentCheckpointer(Options& options,
                                               std::unique_ptr<CheckpointFormat> format)
    : format_(std::move(format)),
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

std::vector<StoredCheckpoint> PersistentCheckpointer::list(const fs::path& run_dir) const {
  return Tier(tier_name, folder_for(run_dir), *format_).list();
}

std::unique_ptr<CheckpointReader> PersistentCheckpointer::open(const fs::path& path) const {
  return format_->open(path);
}

void PersistentCheckpointer::claim(const CheckpointSetup& setup) {
  try {
    tier_.emplace(tier_name, folder_for(setup.run_dir), *format_).claim(setup);
  } catch (...) {
    tier_.reset();
    throw;
  }
  committed_at_ = setup.run_began;
}

void PersistentCheckpointer::start(const std::optional<StoredCheckpoint>& restored) {
  wait_durable();
  note_outcomes();
  committed_step_.reset();
  if (restored) {
    committed_step_ = restored->step;
    committed_at_ = format_->written_at(restored->path).value_or(committed_at_);
  }
  claimed_tier().rewind_to(committed_step_);
}

TierSet PersistentCheckpointer::due(const SaveMoment& moment) {
  note_outcomes();
  now_ = moment.now;
  // A commit in the future, by another host's clock, must not put saves off until then.
  committed_at_ = std::min(committed_at_, now_);
  if (committed_step_ == moment.step ||
      (!pending_.empty() && pending_.back().step == moment.step)) {
    return 0;
  }
  // Hosts' clocks differ, so only one of them keeps the timer.
  const bool timer_runs = pending_.empty() && claimed_tier().team().leads();
  return policy_.wants(moment, timer_runs ? now_ - committed_at_ : 0) ? tier_bit : 0;
}

void PersistentCheckpointer::save(const SaveRequest& request) {
  if ((request.tiers & tier_bit) == 0) {
    return;
  }
  saver_.save(request, claimed_tier(), retention_);
  pending_.push_back({.step = request.step, .began = now_});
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
