#include "loop/save_monitor.h"

#include <algorithm>
#include <exception>
#include <format>
#include <utility>

#include <trainer/api/log.h>

namespace trainer {

SaveMonitor::SaveMonitor(Checkpointer* checkpointer, std::vector<StateArray> arrays, Events& events,
                         World& workers)
    : checkpointer_(checkpointer),
      state_{.arrays = std::move(arrays)},
      events_(&events),
      workers_(&workers) {}

// When a run fails, the save of an earlier, healthy step may still be reading the arrays.
SaveMonitor::~SaveMonitor() {
  try {
    wait_durable();
  } catch (const std::exception& error) {
    log::error(error.what());
  }
}

bool SaveMonitor::is_writing() const {
  return std::ranges::any_of(began_,
                             [](const auto& save) { return save.first.first == persistent_tier; });
}

TierSet SaveMonitor::due(SaveMoment moment) {
  if (moment.requested && !has_checkpointer()) {
    log::warning("SIGUSR1 asks for a checkpoint, but checkpoint.name is none");
  }
  moment.now = unix_seconds();
  return has_checkpointer() ? checkpointer_->due(moment) : 0;
}

void SaveMonitor::save(const SaveMoment& moment, TierSet tiers, StateScalars scalars,
                       std::optional<double> signalled_at, std::optional<int64_t> may_return_to) {
  const int64_t step = moment.step;
  const double began = unix_seconds();
  state_.scalars = std::move(scalars);
  std::vector<SaveStart> starts;
  workers_->wait_for_disk([&] {
    starts = checkpointer_->save({.state = &state_,
                                  .step = step,
                                  .tiers = tiers,
                                  .is_last = moment.finished || moment.preempted,
                                  .may_return_to = may_return_to});
  });
  const double blocking_seconds = unix_seconds() - began;
  // Earlier saves that this one waited for are reported before it, and its own outcome after it.
  const std::vector<SaveOutcome> outcomes = checkpointer_->take_outcomes();
  const auto report_those = [&](bool of_this_step) {
    for (const SaveOutcome& outcome : outcomes) {
      if ((outcome.checkpoint.step == step) == of_this_step) {
        report(outcome);
      }
    }
  };
  report_those(false);
  for (const SaveStart& start : starts) {
    const std::string& tier = start.checkpoint.tier;
    began_[{tier, step}] = began;
    const auto previous = last_commit_.find(tier);
    events_->emit(
        Event("save", step)
            .with("tier", tier)
            .with("path", start.checkpoint.path.string())
            .with("began", began)
            .with("synchronous", start.is_blocking)
            .with("preempted", moment.preempted)
            .with("signalled_at", signalled_at ? Value(*signalled_at) : Value())
            .with("seconds_since_commit", previous == last_commit_.end()
                                              ? Value()
                                              : Value(std::max(0.0, began - previous->second)))
            .with("wait_seconds", start.waited_seconds)
            .with("blocking_seconds", blocking_seconds));
  }
  report_those(true);
}

void SaveMonitor::wait_copied() {
  if (has_checkpointer()) {
    workers_->wait_for_disk([&] { checkpointer_->wait_copied(); });
  }
}

void SaveMonitor::wait_durable() {
  if (has_checkpointer()) {
    workers_->wait_for_disk([&] { checkpointer_->wait_durable(); });
    poll_failed();
  }
}

std::string SaveMonitor::failure() const {
  for (std::string& failure : workers_->exchange("failed save", failure_)) {
    if (!failure.empty()) {
      return std::move(failure);
    }
  }
  return "";
}

bool SaveMonitor::poll_failed() {
  if (!has_checkpointer()) {
    return false;
  }
  for (const SaveOutcome& outcome : checkpointer_->take_outcomes()) {
    report(outcome);
  }
  return !failure_.empty();
}

void SaveMonitor::report(const SaveOutcome& outcome) {
  const auto& [step, tier, path] = outcome.checkpoint;
  const auto began = began_.extract({tier, step});
  const bool committed = outcome.failure.empty();
  Event event(committed ? "checkpoint" : "save_failed", step);
  event.with("tier", tier).with("path", path.string());
  if (committed) {
    last_commit_[tier] = began ? began.mapped() + outcome.durable_seconds : unix_seconds();
    failing_.erase(tier);
    event.with("bytes", outcome.bytes)
        .with("durable_seconds", outcome.durable_seconds)
        .with("prune_seconds", outcome.prune_seconds)
        .with("cpu_seconds", outcome.cpu_seconds);
  } else {
    event.with("reason", outcome.failure);
    if (!outcome.is_tolerable && failure_.empty()) {
      failure_ = outcome.failure;
    } else if (outcome.is_tolerable && failing_.insert(tier).second && workers_->rank() == 0 &&
               !workers_->has_failed()) {
      log::warning(std::format("a {} save failed, and training continues without it: {}", tier,
                               outcome.failure));
    }
  }
  events_->emit(event.with("stall_seconds", outcome.stall_seconds));
}

}  // namespace trainer
