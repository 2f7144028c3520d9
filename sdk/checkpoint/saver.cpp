#include <trainer/sdk/checkpoint/saver.h>

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <format>
#include <new>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/finite.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::sdk {

void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void Save::leave_out_base() {
  if (frozen_base.valid()) {
    std::erase_if(state.arrays, [](const StateArray& array) { return array.is_constant; });
  }
}

void Save::refer_to_base() {
  if (frozen_base.valid()) {
    state.scalars[frozen_base_mark] = frozen_base.get();
  }
}

void Save::stage(Staging::Copy which) {
  try {
    const Staging::Result result = staging_->take_in(state, which);
    arrays_are_finite_ = result.are_finite;
    if (result.copied_all) {
      release_arrays();
    }
  } catch (const std::bad_alloc&) {
    throw Error("out of memory; checkpoint.async = false needs no copy of what is in host memory");
  }
}

void Save::require_finite() const {
  sdk::require_finite(arrays_are_finite_ ? StateTree{.scalars = state.scalars} : state);
}

void Save::release_arrays() {
  if (released_) {
    released_->set_value();
    released_.reset();
  }
}

void Save::note_commit(const Commit& commit) {
  outcome.checkpoint.path = commit.path;
  outcome.bytes = commit.bytes;
  outcome.durable_seconds = since_call_.seconds();
}

Saver::~Saver() {
  if (running_) {
    running_->outcome.wait();
  }
}

SaveStart Saver::save(const StateTree& state, const StoredCheckpoint& checkpoint,
                      std::function<void(Save&)> work) {
  Save save;
  wait_durable();  // That wait counts as the stall of the previous save.
  const Stopwatch unblocked;
  const SaveStart start{checkpoint, !in_background_, save.since_call_.seconds()};
  save.state = state;
  save.outcome.checkpoint = checkpoint;
  save.staging_ = &staging_;
  Running running{.released = save.released_.emplace().get_future()};
  running.outcome =
      std::async(std::launch::async, [save = std::move(save), work = std::move(work)]() mutable {
        block_file_size_signal();
        SaveOutcome& outcome = save.outcome;
        try {
          work(save);
          outcome.prune_seconds = save.since_call_.seconds() - outcome.durable_seconds;
        } catch (const std::exception& error) {
          outcome.failure = std::format("{}: {}", outcome.checkpoint.path.string(), error.what());
        }
        save.release_arrays();
        outcome.cpu_seconds = cpu_seconds_with_helpers();
        return outcome;
      });
  running.stall_seconds = unblocked.seconds();
  running_ = std::move(running);
  if (!in_background_) {
    wait_durable();
  }
  return start;
}

void Saver::wait_copied() {
  if (running_ && running_->released.valid()) {
    const Stopwatch waiting;
    std::exchange(running_->released, {}).wait();
    running_->stall_seconds += waiting.seconds();
  }
}

void Saver::wait_durable() {
  if (running_) {
    const Stopwatch waiting;
    running_->outcome.wait();
    running_->stall_seconds += waiting.seconds();
    collect(*running_);
  }
}

std::vector<SaveOutcome> Saver::take_outcomes() {
  if (running_ &&
      running_->outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    collect(*running_);
  }
  return std::exchange(outcomes_, {});
}

void Saver::collect(Running& running) {
  outcomes_.push_back(running.outcome.get());
  outcomes_.back().stall_seconds = running.stall_seconds;
  running_.reset();
}

}  // namespace trainer::sdk
