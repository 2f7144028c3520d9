#include "loop/save_signal.h"

#include <pthread.h>

#include <atomic>
#include <csignal>

#include "world/stop_signals.h"

namespace trainer {
namespace {

std::atomic<bool> requested{false};

}  // namespace

void listen_for_save_signal(const Options& run) {
  if (const std::optional<int> number = save_signal(run)) {
    struct sigaction action{};
    action.sa_handler = [](int) { requested = true; };
    action.sa_flags = SA_RESTART;
    sigaction(*number, &action, nullptr);
    // The signal has been blocked since the program began.
    const sigset_t set = signal_set({*number});
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  }
}

bool take_save_request() {
  return requested.exchange(false);
}

}  // namespace trainer
