#include "loop/save_signal.h"

#include <atomic>

#include "world/stop_signals.h"

namespace trainer {
namespace {

std::atomic<bool> requested{false};

}  // namespace

void listen_for_save_signal(const Options& run) {
  if (const std::optional<int> number = save_signal(run)) {
    // The signal has been blocked since the program began.
    handle_signals({*number}, [](int) { requested = true; });
  }
}

bool take_save_request() {
  return requested.exchange(false);
}

}  // namespace trainer
