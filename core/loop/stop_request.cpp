#include "loop/stop_request.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <format>
#include <string_view>

#include <trainer/api/log.h>

namespace trainer {
namespace {

struct Signal {
  std::string_view name;
  int number;
};

constexpr std::array<Signal, 7> signals{{{"TERM", SIGTERM},
                                         {"INT", SIGINT},
                                         {"HUP", SIGHUP},
                                         {"QUIT", SIGQUIT},
                                         {"USR1", SIGUSR1},
                                         {"USR2", SIGUSR2},
                                         {"XCPU", SIGXCPU}}};

// All that a handler can reach.
std::atomic<int> received{0};
std::atomic<int64_t> first_received_ms{0};

int64_t monotonic_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
}

void note_signal(int number) {
  // Wrappers such as `timeout` deliver one signal twice, which must not cost the checkpoint.
  constexpr int64_t echo_ms = 1000;
  int64_t first = 0;
  const int64_t now = monotonic_ms();
  if (first_received_ms.compare_exchange_strong(first, now)) {
    received = number;
  } else if (number == SIGINT && now - first >= echo_ms) {
    (void)std::signal(SIGINT, SIG_DFL);
    (void)std::raise(SIGINT);
  }
}

}  // namespace

StopRequest::StopRequest(const Options& run) {
  if (run.has("time_limit_seconds")) {
    time_limit_ = run.real("time_limit_seconds");
  }
  const std::vector<std::string> chosen = run.strings("stop_signals");
  for (const auto& [name, number] : signals) {
    if (std::ranges::find(chosen, name) != chosen.end()) {
      struct sigaction action{};
      action.sa_handler = note_signal;
      action.sa_flags = SA_RESTART;
      struct sigaction before{};
      sigaction(number, &action, &before);
      replaced_.emplace_back(number, before);
    }
  }
}

StopRequest::~StopRequest() {
  if (received != 0) {
    return;  // A repeated signal is not to replace the exit code.
  }
  for (const auto& [number, before] : replaced_) {
    sigaction(number, &before, nullptr);
  }
}

bool StopRequest::signalled() {
  if (const int number = received; number != 0 && !std::exchange(signalled_, true)) {
    log::info(std::format("stopping on SIG{}{}",
                          std::ranges::find(signals, number, &Signal::number)->name,
                          number == SIGINT ? "; another one ends the run at once, unsaved" : ""));
  }
  return signalled_;
}

bool StopRequest::arrived() {
  if (time_limit_ && running_.seconds() >= *time_limit_ && !std::exchange(out_of_time_, true)) {
    log::info("stopping at run.time_limit_seconds");
  }
  return signalled() || out_of_time_;
}

}  // namespace trainer
