#include "loop/saver.h"

#include <exception>
#include <utility>

#include <trainer/api/log.h>

namespace trainer {

Saver::Saver(Checkpointer* checkpointer, std::vector<StateArray> arrays, Events& events,
             Coordinator& workers)
    : checkpointer_(checkpointer),
      state_{.arrays = std::move(arrays)},
      events_(&events),
      workers_(&workers) {}

// When a run fails, the save of an earlier, healthy step may still be reading the arrays.
Saver::~Saver() {
  try {
    wait_durable();
  } catch (const std::exception& error) {
    log::error(error.what());
  }
}

TierSet Saver::due(int64_t step, bool finished, bool preempted) {
  if (!saves()) {
    return 0;
  }
  return checkpointer_->due(
      {.step = step, .now = unix_seconds(), .finished = finished, .preempted = preempted});
}

void Saver::save(int64_t step, TierSet tiers, StateScalars scalars,
                 std::optional<double> evaluation_loss) {
  state_.scalars = std::move(scalars);
  checkpointer_->save(
      {.state = &state_, .step = step, .tiers = tiers, .evaluation_loss = evaluation_loss});
  poll_failed();
}

void Saver::wait_copied() {
  if (saves()) {
    checkpointer_->wait_copied();
  }
}

void Saver::wait_durable() {
  if (saves()) {
    checkpointer_->wait_durable();
    poll_failed();
  }
}

std::string Saver::failure() const {
  for (std::string& failure : workers_->exchange("failed save", failure_)) {
    if (!failure.empty()) {
      return std::move(failure);
    }
  }
  return "";
}

bool Saver::poll_failed() {
  if (!saves()) {
    return false;
  }
  for (const SaveOutcome& outcome : checkpointer_->take_outcomes()) {
    const bool committed = outcome.failure.empty();
    Event event(committed ? "checkpoint" : "save_failed", outcome.checkpoint.step);
    event.with("tier", outcome.checkpoint.tier).with("path", outcome.checkpoint.path.string());
    if (committed) {
      event.with("bytes", outcome.bytes)
          .with("stall_seconds", outcome.stall_seconds)
          .with("durable_seconds", outcome.durable_seconds);
    } else {
      event.with("reason", outcome.failure);
      if (failure_.empty()) {
        failure_ = outcome.failure;
      }
    }
    events_->emit(event);
  }
  return !failure_.empty();
}

}  // namespace trainer
