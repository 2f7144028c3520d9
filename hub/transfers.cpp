#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/hub/transfers.h>
#include <trainer/sdk/io/interruption.h>
#include <trainer/sdk/system/stopwatch.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::hub {
namespace {

/// A run puts a stop signal off until its next step, and a launcher blocks it until then. A
/// download may take hours and comes before there is anything to save, so this undoes both.
class PromptSignals {
 public:
  PromptSignals() {
    sigset_t numbers;
    sigemptyset(&numbers);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action{};
      if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
        actions_.emplace_back(number, action);
        (void)std::signal(number, SIG_DFL);
        sigaddset(&numbers, number);
      }
    }
    interruptible_.emplace();
    ::pthread_sigmask(SIG_UNBLOCK, &numbers, &mask_);
  }
  PromptSignals(const PromptSignals&) = delete;
  PromptSignals& operator=(const PromptSignals&) = delete;

  ~PromptSignals() {
    try {
      sdk::throw_if_interrupted();
    } catch (const Error&) {
      // The process ends before the log is shown.
      (void)std::fputs("\nthe download was interrupted; repeat the command to resume it\n", stderr);
    }
    interruptible_.reset();
    ::pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    for (const auto& [number, action] : actions_) {
      ::sigaction(number, &action, nullptr);
    }
  }

 private:
  std::vector<std::pair<int, struct sigaction>> actions_;
  sigset_t mask_{};
  std::optional<sdk::Interruptible> interruptible_;
};

/// Ends a transfer because another has failed.
struct Cancelled : std::exception {};

}  // namespace

void run_transfers(size_t count, const std::function<void(size_t, const Pulse&)>& transfer) {
  constexpr int at_a_time = 8;
  if (count == 0) {
    return;
  }
  const PromptSignals signals;
  std::atomic<bool> has_failed = false;
  const Pulse pulse = [&] {
    sdk::throw_if_interrupted();
    if (has_failed) {
      throw Cancelled();
    }
  };
  sdk::TaskPool pool(at_a_time);
  for (size_t index = 0; index < count; ++index) {
    pool.add(0, [&, index] {
      try {
        pulse();
        transfer(index, pulse);
      } catch (...) {
        if (!has_failed.exchange(true)) {
          throw;
        }
      }
    });
  }
  pool.finish();
}

void wait_for(double seconds, const Pulse& pulse) {
  for (const Stopwatch waiting; waiting.seconds() < seconds; pulse()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace trainer::hub
