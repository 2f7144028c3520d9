#include "loop/stop_request.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <format>
#include <mutex>
#include <utility>

#include <trainer/api/log.h>

namespace trainer {
namespace {

// A signal handler can reach only these variables.
std::atomic<int> received{0};
std::atomic<int64_t> first_received_ms{0};
/// A launcher forwards the Ctrl-C that its workers get anyway, so under one only it counts them.
std::atomic<bool> counts_interrupts{true};

int64_t monotonic_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
}

double seconds_since_signal() {
  return static_cast<double>(monotonic_ms() - first_received_ms) / 1000;
}

void note_signal(int number) {
  int64_t first = 0;
  if (first_received_ms.compare_exchange_strong(first, monotonic_ms())) {
    received = number;
  } else if (number == SIGINT && counts_interrupts &&
             seconds_since_signal() >= signal_echo_seconds) {
    (void)std::signal(SIGINT, SIG_DFL);
    (void)std::raise(SIGINT);
  }
}

// This polls, because a signal handler cannot notify a condition variable.
void keep_grace(const std::stop_token& stop, double seconds, Worker& worker) {
  constexpr std::chrono::milliseconds period{100};
  std::mutex mutex;
  std::condition_variable_any never_notified;
  std::unique_lock lock(mutex);
  while (!never_notified.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
    if (received != 0 && seconds_since_signal() >= seconds) {
      Failure failure = out_of_grace(received, seconds);
      failure.rank = worker.role().rank;
      worker.abandon(failure);
    }
  }
}

}  // namespace

StopRequest::StopRequest(const Options& run, Worker& worker) {
  if (run.has("time_limit_seconds")) {
    // A worker that replaces another has only the time that the run has left.
    const double used = worker.role().is_elastic() ? unix_seconds() - worker.role().began : 0;
    time_limit_ = run.real("time_limit_seconds") - used;
  }
  counts_interrupts = !worker.role().has_launcher();
  // A launcher has kept these signals blocked until now.
  SignalActions replaced = handle_signals(stop_signals(run), note_signal);
  // One of several workers keeps the handler, or a late signal would make its exit a failure.
  if (worker.role().workers == 1 && counts_interrupts) {
    replaced_ = std::move(replaced);
  }
  if (run.has("grace_seconds")) {
    grace_keeper_ = std::jthread(keep_grace, run.real("grace_seconds"), std::ref(worker));
  }
}

StopRequest::~StopRequest() {
  if (received != 0) {
    return;  // A repeated signal must not replace the exit code.
  }
  for (const auto& [number, before] : replaced_) {
    sigaction(number, &before, nullptr);
  }
}

bool StopRequest::signalled() {
  if (const int number = received; number != 0 && !std::exchange(signalled_, true)) {
    log::info(std::format("stopping on {}{}", signal_name(number),
                          number == SIGINT ? "; another one ends the run at once, unsaved" : ""));
  }
  return signalled_;
}

std::optional<double> StopRequest::signalled_at() const {
  return received != 0 ? std::optional(unix_seconds() - seconds_since_signal()) : std::nullopt;
}

bool StopRequest::arrived() {
  if (time_limit_ && running_.seconds() >= *time_limit_ && !std::exchange(out_of_time_, true)) {
    log::info("stopping at run.time_limit_seconds");
  }
  return signalled() || out_of_time_;
}

}  // namespace trainer
