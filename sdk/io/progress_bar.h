// Shows on standard error how far a long pass over some bytes has come: a bar on a terminal, and
// otherwise a line now and then. A short pass shows nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace trainer::sdk {

/// "[#####     ]", for a share from 0 to 1.
std::string draw_bar(double share);

class ProgressBar {
 public:
  ProgressBar(std::string label, uint64_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Clears the bar.
  ~ProgressBar();

  /// Calls `throw_if_interrupted`, so that Ctrl-C ends every long pass.
  void show(uint64_t bytes_done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  uint64_t total_bytes_;
  bool is_on_terminal_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point shown_ = began_;
};

}  // namespace trainer::sdk
