// Measures elapsed seconds on a clock that never jumps.
#pragma once

#include <chrono>
#include <utility>

namespace trainer {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - began_).count(); }
  void restart() { began_ = Clock::now(); }
  /// Returns the seconds so far and restarts, with no time lost in between.
  double lap() {
    const Clock::time_point began = std::exchange(began_, Clock::now());
    return std::chrono::duration<double>(began_ - began).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point began_ = Clock::now();
};

}  // namespace trainer
