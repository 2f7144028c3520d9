// Times the ops, and logs a table of where the time of a step goes.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string_view>

namespace trainer::cpu {

class OpTimes {
 public:
  using Clock = std::chrono::steady_clock;

  /// One table for every `period` updates; 0 for none.
  explicit OpTimes(int64_t period) : period_(period) {}

  /// Runs `work`. `name` is a literal; `flops` counts the operations of matmuls in it.
  template <class Work>
  void measure(std::string_view name, double flops, Work work) {
    if (period_ == 0) {
      work();
      return;
    }
    const Clock::time_point start = Clock::now();
    work();
    Total& total = totals_[name];
    total.time += Clock::now() - start;
    total.flops += flops;
    ++total.calls;
  }

  template <class Work>
  void measure(std::string_view name, Work work) {
    measure(name, 0, work);
  }

  /// Called at one point of every step. What comes before the first call is warm-up.
  void mark_step();

 private:
  struct Total {
    Clock::duration time{};
    double flops = 0;
    int64_t calls = 0;
  };

  void log_table(Clock::duration elapsed) const;

  int64_t period_;
  int64_t marks_ = 0;
  Clock::time_point start_;
  std::map<std::string_view, Total> totals_;
};

}  // namespace trainer::cpu
