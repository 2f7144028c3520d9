#include "loop/stop_request.h"

#include <algorithm>
#include <array>
#include <atomic>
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

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): all a handler can reach.
std::atomic<int> received{0};

void note_signal(int number) {
  received = number;
}

}  // namespace

StopRequest::StopRequest(const Options& run) {
  received = 0;
  if (run.has("time_limit_seconds")) {
    time_limit_ = run.real("time_limit_seconds");
  }
  const std::vector<std::string> chosen = run.strings("stop_signals");
  for (const auto& [name, number] : signals) {
    if (std::ranges::find(chosen, name) != chosen.end()) {
      struct sigaction action{};
      action.sa_handler = note_signal;
      action.sa_flags = static_cast<int>(number == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
      struct sigaction before{};
      sigaction(number, &action, &before);
      replaced_.emplace_back(number, before);
    }
  }
}

StopRequest::~StopRequest() {
  for (const auto& [number, before] : replaced_) {
    sigaction(number, &before, nullptr);
  }
}

bool StopRequest::arrived() {
  if (arrived_) {
    return true;
  }
  if (const int number = received; number != 0) {
    log::info(std::format("stopping on SIG{}{}",
                          std::ranges::find(signals, number, &Signal::number)->name,
                          number == SIGINT ? "; another one ends the run at once" : ""));
    arrived_ = true;
  } else if (time_limit_ && running_.seconds() >= *time_limit_) {
    log::info("stopping at run.time_limit_seconds");
    arrived_ = true;
  }
  return arrived_;
}

}  // namespace trainer
