#include <trainer/sdk/io/interruption.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include <trainer/api/error.h>

namespace trainer::sdk {
namespace {

std::atomic<int> deferred_signal{0};
std::atomic<int64_t> deferred_at_ms{0};

void take_default_action(int number) {
  (void)std::signal(number, SIG_DFL);
  (void)std::raise(number);
}

void defer_signal(int number) {
  // Wrappers such as `timeout` deliver one signal twice.
  constexpr int64_t echo_ms = 1000;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
  if (int64_t first_ms = 0; deferred_at_ms.compare_exchange_strong(first_ms, now_ms)) {
    deferred_signal = number;
  } else if (now_ms - first_ms >= echo_ms) {
    take_default_action(number);
  }
}

}  // namespace

Interruptible::Interruptible() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      action.sa_handler = defer_signal;
      action.sa_flags = SA_RESTART;
      ::sigaction(number, &action, nullptr);
      deferred_.push_back(number);
    }
  }
}

Interruptible::~Interruptible() {
  for (const int number : deferred_) {
    (void)std::signal(number, SIG_DFL);
  }
  if (!deferred_.empty() && deferred_signal != 0) {
    take_default_action(deferred_signal);
  }
}

void throw_if_interrupted() {
  if (deferred_signal != 0) {
    throw Error("interrupted; repeat the command");
  }
}

}  // namespace trainer::sdk
