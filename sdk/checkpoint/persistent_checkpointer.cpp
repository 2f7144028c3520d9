#include <trainer/sdk/checkpoint/persistent_checkpointer.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/bucket_tier.h>
#include <trainer/sdk/checkpoint/conversion.h>
#include <trainer/sdk/checkpoint/host_part.h>
#include <trainer/sdk/checkpoint/marks.h>
#include <trainer/sdk/checkpoint/slabs.h>

namespace trainer::sdk {

namespace fs = std::filesystem;

void PersistentCheckpointer::declare_options(Options& options) {
  options.declare("dir", OptionType::path, "The folder for the checkpoints")
      .words(with_bucket_urls())
      .by_default_from("checkpoints in the run folder")
      .per_host()
      .also_for(OptionUse::reading)
      .on_resume(OnResume::harmless)
      .in_summary();
  SavePolicy::declare_options(options);
  options.declare("async", OptionType::boolean, "Write in the background, from a copy of the state")
      .by_default(true)
      .on_resume(OnResume::harmless)
      .not_for(OptionUse::converting)
      .solves(RunProblem::staging_memory, "set checkpoint.async=false");
  options
      .declare("max_copy_gb", OptionType::real,
               "The largest state in host memory to copy for a save; a larger one is written in "
               "place, and the next update waits")
      .by_default(2.0)
      .at_least(0)
      .on_resume(OnResume::harmless)
      .not_for(OptionUse::converting);
  declare_rule(options, "frozen_once", OptionType::boolean,
               "Store frozen weights once, in the folder `frozen`, instead of in each checkpoint")
      .by_default(true)
      .formerly(false);
  Retention::declare_options(options);
  options
      .declare("milestones", OptionType::boolean,
               "Both save and keep the steps of at_steps, initial, keep_steps and keep_every; with "
               "false, as in Orbax, the first two only save and the last two only keep")
      .by_default(true)
      .on_resume(OnResume::harmless);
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
  if (is_bucket_url(run_dir.native())) {
    return run_dir;
  }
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
  return persistent_tier_at(folder_for(run_dir), *format_)->list();
}

std::unique_ptr<CheckpointReader> PersistentCheckpointer::open(const fs::path& path) const {
  const auto open_files = [this, path](const fs::path& files) {
    return with_base(with_parts_in_place(format_->open(files)), path);
  };
  if (!is_bucket_url(path.native())) {
    return open_files(path);
  }
  const std::string name = path.filename();
  return format_->can_name_one(name.substr(0, name.find(set_aside_suffix)))
             ? open_in_bucket(BucketUrl(path.native()), open_files)
             : nullptr;
}

fs::path PersistentCheckpointer::convert(const Conversion& conversion) const {
  return sdk::convert(conversion, *format_);
}

SaveMemory PersistentCheckpointer::memory_for(const SaveSizes& sizes) const {
  const size_t on_host = sizes.is_on_device ? sizes.offloaded : sizes.own - sizes.constant;
  return {.staging = (sizes.is_on_device ? sizes.own - std::min(sizes.own, on_host) : 0) +
                     (copies(on_host) ? on_host : 0)};
}

bool PersistentCheckpointer::copies(size_t host_bytes) const {
  return saver_.in_background() &&
         static_cast<double>(host_bytes) <= 1e9 * options_->real("max_copy_gb");
}

void PersistentCheckpointer::claim(const CheckpointSetup& setup) {
  settle_rules(setup);
  base_.reset();
  const fs::path folder = folder_for(setup.run_dir);
  try {
    tier_.reset();
    tier_ = persistent_tier_at(folder, *format_);
    tier_->claim(is_present(folder / frozen_folder) ? without_base(setup) : setup);
  } catch (...) {
    tier_.reset();
    throw;
  }
  if (stores_frozen_once() && setup.total_constant_bytes > 0) {
    base_.emplace(*format_, *tier_, setup.coordinator);
  }
  committed_at_ = regular_at_ = setup.run_began;
  cost_seconds_ =
      static_cast<double>(without_base(setup).state_bytes) / SavePolicy::guessed_bytes_per_second;
}

CheckpointSetup PersistentCheckpointer::without_base(CheckpointSetup setup) const {
  if (stores_frozen_once()) {
    setup.state_bytes -= std::exchange(setup.constant_bytes, 0);
    setup.total_state_bytes -= std::exchange(setup.total_constant_bytes, 0);
  }
  return setup;
}

void PersistentCheckpointer::settle_rules(const CheckpointSetup& setup) {
  retention_ = Retention::from(*options_, setup.evaluates);
  if (retention_.best && !setup.evaluates) {
    options_->refuse("keep_best", "no step before the last is evaluated; set eval.every");
  }
  for (const char* name : {"keep_best_by", "keep_best_mode"}) {
    if (!retention_.best && options_->has(name)) {
      options_->refuse(name, "it has no effect without checkpoint.keep_best and eval.every");
    }
  }
  if (options_->is("every", "epoch")) {
    policy_.ends_epoch_in = setup.ends_epoch_in;
  }
  if (retention_.keeps_all()) {
    for (const char* name : {"keep_every_count", "keep_every_seconds", "keep_within_seconds"}) {
      options_->warn_of_no_effect(name, "while checkpoint.keep is all");
    }
  }
  if (options_->boolean("milestones")) {
    policy_.steps.insert(retention_.steps.begin(), retention_.steps.end());
    retention_.steps = policy_.steps;
    retention_.initial = policy_.at_start;
    if (retention_.period && retention_.period->rule == Retention::Period::Rule::multiple) {
      policy_.milestone_every = retention_.period->steps;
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
    committed_at_ = stored_at(newest->path, *format_).value_or(committed_at_);
    if (restored && restored->step == newest->step && restored->tier != persistent_tier) {
      unread_twin_ = newest;
    }
  }
  is_behind_ = restored && policy_.names_step_in(committed_step_.value_or(0), restored->step);
  regular_step_ = interim_step_ = kept_step_ = std::nullopt;
  recall_history();
}

void PersistentCheckpointer::recall_history() {
  best_.clear();
  for (const auto& checkpoint : claimed_tier().inventory().for_retention(retention_, INT64_MAX)) {
    if (!checkpoint.is_interim && checkpoint.time > 0) {
      regular_at_ = checkpoint.time;
    }
    if (checkpoint.metric) {
      note_metric(*checkpoint.metric);
    }
  }
}

void PersistentCheckpointer::note_metric(double value) {
  const Retention::Best& rule = retention_.best.value();
  best_.insert(
      std::ranges::find_if(best_, [&](double other) { return rule.is_as_good(value, other); }),
      value);
  best_.resize(std::min<size_t>(best_.size(), rule.count));
}

bool PersistentCheckpointer::is_among_the_best(const Metrics& evaluation) const {
  const std::optional<Retention::Best>& rule = retention_.best;
  return rule && evaluation.contains(rule->metric) &&
         (std::ssize(best_) < rule->count ||
          rule->is_as_good(evaluation.at(rule->metric), best_.back()));
}

bool PersistentCheckpointer::may_be_saving_the_best() const {
  return retention_.best && std::ranges::any_of(pending_, &Pending::is_evaluated);
}

void PersistentCheckpointer::note_late_evaluation(const SaveMoment& moment) {
  if (!is_among_the_best(moment.evaluation) || !pending_.empty() ||
      !claimed_tier().team().leads()) {
    return;
  }
  try {
    claimed_tier().inventory().add_evaluation(moment.step, moment.evaluation);
  } catch (const FileError& error) {
    log::warning(std::format("after a restart, step {} will not count as the best: {}", moment.step,
                             error.what()));
  }
  recall_history();
}

std::optional<int64_t> PersistentCheckpointer::latest_step() const {
  return pending_.empty() ? committed_step_ : pending_.back().step;
}

bool PersistentCheckpointer::is_twin_damaged() {
  const std::optional<StoredCheckpoint> twin = unread_twin_;
  if (!twin || !claimed_tier().team().leads()) {
    return false;
  }
  try {
    const auto reader = open_stored(twin->path, *format_);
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
  regular_at_ = std::min(regular_at_, now_);
  started_at_ = std::min(started_at_.value_or(now_), now_);
  const std::optional<int64_t> latest = latest_step();
  if (latest && moment.step <= *latest) {
    note_late_evaluation(moment);
    // Once the run has finished, the persistent checkpoint of the restored step is the only copy.
    return moment.finished && pending_.empty() && is_twin_damaged() ? persistent_bit : 0;
  }
  SavePolicy::Situation situation{.is_empty = !latest};
  // Hosts' clocks differ, so only one of them keeps the timer.
  const bool leads = claimed_tier().team().leads();
  if (pending_.empty() && leads) {
    situation.idle_seconds = now_ - regular_at_;
  }
  const bool is_regular = is_behind_ || policy_.wants(moment, situation);
  const bool is_best = leads && is_among_the_best(moment.evaluation);
  // Time in which no process ran does not count, since it produced nothing to save.
  const double unsaved_seconds = now_ - std::max(committed_at_, *started_at_);
  const bool is_extra = is_best || (situation.idle_seconds && moment.step > 0 &&
                                    policy_.wants_interim(unsaved_seconds, cost_seconds_));
  const auto note_if = [&](bool holds, std::optional<int64_t>& step) {
    step = holds ? moment.step : step;
  };
  note_if(is_regular, regular_step_);
  note_if(is_extra, interim_step_);
  note_if(is_best || policy_.names_milestone_in(moment.step - 1, moment.step), kept_step_);
  return is_regular || is_extra ? persistent_bit : 0;
}

StateTree PersistentCheckpointer::prepare_save(const SaveRequest& request) {
  StateTree state = *request.state;
  trains_on_host_ = std::ranges::all_of(
      state.arrays, [](const StateArray& array) { return array.memory->is_host(); });
  const bool is_persistent = (request.tiers & persistent_bit) != 0;
  base_name_ = base_ ? base_->store(state, /*looks_again=*/is_persistent) : FrozenBase::Name();
  if (!is_persistent) {
    return state;
  }
  set_damaged_twin_aside(request.step);
  Retention::Checkpoint marks{.is_interim = is_interim(request.step)};
  const std::optional<int64_t> latest = latest_step();
  const int64_t first = first_step_in(state.scalars);
  if (!latest && retention_.initial && request.step > first) {
    marks.stands_in_after = first - 1;
  } else if (policy_.names_milestone_in(latest.value_or(first), request.step - 1)) {
    marks.stands_in_after = latest.value_or(first);
  }
  put_marks(state.scalars, marks);
  return state;
}

std::vector<SaveStart> PersistentCheckpointer::save(const SaveRequest& request) {
  if ((request.tiers & persistent_bit) == 0) {
    return {};
  }
  const StateTree state = prepare_save(request);
  SaveRequest marked = request;
  marked.state = &state;
  return {save_persistently(marked)};
}

SaveStart PersistentCheckpointer::save_persistently(const SaveRequest& request) {
  const StateScalars& scalars = request.state->scalars;
  check_metric(scalars);
  Tier& tier = claimed_tier();
  Retention retention = retention_;
  retention.reach_back_to = request.may_return_to;
  const auto work = [&tier, retention, commit = work_for(request),
                     step = request.step](Save& save) {
    commit(save);
    tier.prune(retention, step);
  };
  SaveStart start = saver_.save(*request.state, tier.checkpoint_at(request.step), work);
  const auto metric =
      retention.best ? scalars.find({"run", "evaluation", retention.best->metric}) : scalars.end();
  if (metric != scalars.end()) {
    note_metric(metric->second.real());
  }
  pending_.push_back({.step = request.step,
                      .began = now_,
                      .is_interim = is_interim(request.step),
                      .is_evaluated = metric != scalars.end()});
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
  return
      [this, &tier = claimed_tier(), caching, step = request.step, base = base_name_](Save& save) {
        save.frozen_base = base;
        tier.team().together([&] {
          save.leave_out_base();
          save.stage(copies(changing_host_bytes(save.state)) ? Staging::Copy::changing_arrays
                                                             : Staging::Copy::device_arrays);
          if (!tier.team().leads()) {
            save.state.scalars.clear();
          }
          save.require_finite();
          save.refer_to_base();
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

double PersistentCheckpointer::cost_of(const SaveOutcome& outcome) const {
  // On a CPU, the thread that saves takes its core from training.
  return outcome.stall_seconds + (trains_on_host_ ? outcome.cpu_seconds : 0);
}

void PersistentCheckpointer::wait_copied() {
  saver_.wait_copied();
}

void PersistentCheckpointer::wait_durable() {
  saver_.wait_durable();
  if (base_) {
    base_->wait();
  }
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
      regular_at_ = pending_.front().is_interim ? regular_at_ : committed_at_;
      cost_seconds_ = cost_of(outcome);
    }
    pending_.pop_front();
    outcomes_.push_back(std::move(outcome));
  }
}

}  // namespace trainer::sdk
