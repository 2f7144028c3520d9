#include <trainer/sdk/checkpoint/saver.h>

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <format>
#include <new>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/finite.h>

namespace trainer::sdk {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point began) {
  return std::chrono::duration<double>(Clock::now() - began).count();
}

/// Makes a write past the limit on file size fail on this thread, rather than end the process.
void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

/// All that the thread of one save uses.
struct Job {
  StateTree state;
  int64_t step = 0;
  Tier* tier = nullptr;
  Retention retention;
  Staging* staging = nullptr;
  Staging::Copy copy = Staging::Copy::all_arrays;
  Clock::time_point began;
};

void stage(Job& job, std::promise<void> copied) {
  // If copying throws, the promise breaks, which releases the training thread just as well.
  try {
    job.staging->take_in(job.state, job.copy);
  } catch (const std::bad_alloc&) {
    throw Error("out of memory; checkpoint.async = false needs no copy of what is in host memory");
  }
  copied.set_value();
}

size_t store(Job& job, std::promise<void> copied) {
  Team& team = job.tier->team();
  team.together([&] {
    stage(job, std::move(copied));
    if (!team.leads()) {
      job.state.scalars.clear();
    }
    require_finite(job.state);
  });
  return job.tier->commit(job.state, job.step);
}

SaveOutcome run(Job job, std::promise<void> copied) {
  block_file_size_signal();
  SaveOutcome outcome{.checkpoint = job.tier->checkpoint_at(job.step)};
  try {
    outcome.bytes = store(job, std::move(copied));
    outcome.durable_seconds = seconds_since(job.began);
    job.tier->prune(job.retention, job.step);
  } catch (const std::exception& error) {
    outcome.failure = std::format("{}: {}", outcome.checkpoint.path.string(), error.what());
  }
  return outcome;
}

}  // namespace

Saver::~Saver() {
  if (running_) {
    running_->outcome.wait();
  }
}

void Saver::save(const SaveRequest& request, Tier& tier, const Retention& retention) {
  const Clock::time_point called = Clock::now();
  wait_durable();  // That wait counts as the stall of the previous save.
  const Clock::time_point unblocked = Clock::now();
  Job job{.state = *request.state,
          .step = request.step,
          .tier = &tier,
          .retention = retention,
          .staging = &staging_,
          .copy = in_background_ ? Staging::Copy::all_arrays : Staging::Copy::device_arrays,
          .began = called};
  std::promise<void> copied;
  Running running{.copied = copied.get_future()};
  running.outcome = std::async(std::launch::async, run, std::move(job), std::move(copied));
  running.stall_seconds = seconds_since(unblocked);
  running_ = std::move(running);
  if (!in_background_) {
    wait_durable();
  }
}

void Saver::wait_copied() {
  if (running_ && running_->copied.valid()) {
    const Clock::time_point began = Clock::now();
    std::exchange(running_->copied, {}).wait();
    running_->stall_seconds += seconds_since(began);
  }
}

void Saver::wait_durable() {
  if (running_) {
    const Clock::time_point began = Clock::now();
    running_->outcome.wait();
    running_->stall_seconds += seconds_since(began);
    collect(*running_);
  }
}

std::vector<SaveOutcome> Saver::take_outcomes() {
  if (running_ && running_->outcome.wait_for(Clock::duration(0)) == std::future_status::ready) {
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
