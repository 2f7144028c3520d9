// What the launcher and its workers both need to know of `run.stop_signals`.
#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/options.h>

#include "world/failure.h"

namespace trainer {

/// Wrappers such as `timeout` deliver one signal twice, which must not cost the checkpoint. Only a
/// SIGINT that comes this long after the first signal ends the run at once.
constexpr double signal_echo_seconds = 1;

/// Leaves out SIGHUP or SIGXCPU if the process was started with that signal ignored.
std::vector<int> stop_signals(const Options& run);
/// Returns SIGUSR1, unless that signal stops the run.
std::optional<int> save_signal(const Options& run);
sigset_t signal_set(const std::vector<int>& numbers);

/// Signals, each with an action for it.
using SignalActions = std::vector<std::pair<int, struct sigaction>>;
/// Installs the handler, and then unblocks the signals. Returns the actions that it has replaced.
SignalActions handle_signals(const std::vector<int>& numbers, void (*handler)(int));
/// Returns a name such as "SIGTERM".
std::string signal_name(int number);

Failure out_of_grace(int signal, double grace_seconds);

}  // namespace trainer
