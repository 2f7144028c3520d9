#include "world/stop_signals.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <format>
#include <string_view>

namespace trainer {
namespace {

struct Signal {
  std::string_view name;
  int number;
};

constexpr std::array<Signal, 13> known_signals{{{"TERM", SIGTERM},
                                                {"INT", SIGINT},
                                                {"HUP", SIGHUP},
                                                {"QUIT", SIGQUIT},
                                                {"USR1", SIGUSR1},
                                                {"USR2", SIGUSR2},
                                                {"XCPU", SIGXCPU},
                                                {"KILL", SIGKILL},
                                                {"SEGV", SIGSEGV},
                                                {"ABRT", SIGABRT},
                                                {"BUS", SIGBUS},
                                                {"ILL", SIGILL},
                                                {"FPE", SIGFPE}}};

/// Whoever starts a run with one of these two ignored, as `nohup` does, wants it to keep running. A
/// shell ignores SIGINT for any job in a script's background, which says nothing of the user.
bool is_waived(int number) {
  struct sigaction now{};
  return (number == SIGHUP || number == SIGXCPU) && sigaction(number, nullptr, &now) == 0 &&
         now.sa_handler == SIG_IGN;
}

}  // namespace

std::vector<int> stop_signals(const Options& run) {
  const std::vector<std::string> chosen = run.strings("stop_signals");
  std::vector<int> numbers;
  for (const auto& [name, number] : known_signals) {
    if (std::ranges::find(chosen, name) != chosen.end() && !is_waived(number)) {
      numbers.push_back(number);
    }
  }
  return numbers;
}

std::optional<int> save_signal(const Options& run) {
  return std::ranges::count(stop_signals(run), SIGUSR1) == 0 ? std::optional(SIGUSR1)
                                                             : std::nullopt;
}

sigset_t signal_set(const std::vector<int>& numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) {
    sigaddset(&set, number);
  }
  return set;
}

SignalActions handle_signals(const std::vector<int>& numbers, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  SignalActions replaced;
  for (const int number : numbers) {
    struct sigaction before{};
    sigaction(number, &action, &before);
    replaced.emplace_back(number, before);
  }
  const sigset_t set = signal_set(numbers);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  return replaced;
}

std::string signal_name(int number) {
  const auto* found = std::ranges::find(known_signals, number, &Signal::number);
  return found != known_signals.end() ? std::format("SIG{}", found->name)
                                      : std::format("signal {}", number);
}

Failure out_of_grace(int signal, double grace_seconds) {
  return {.reason = std::format(
              "the run had not stopped {} s after {} (run.grace_seconds), and ends unsaved. Repeat "
              "the command to resume from the last checkpoint; allow more time to lose no step",
              grace_seconds, signal_name(signal))};
}

}  // namespace trainer
