#include "op_times.h"

#include <algorithm>
#include <format>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/log.h>

namespace trainer::cpu {

void OpTimes::mark_step() {
  if (period_ == 0 || marks_++ % period_ != 0) {
    return;
  }
  if (marks_ > 1) {
    log_table(Clock::now() - start_);
  }
  totals_.clear();
  start_ = Clock::now();
}

void OpTimes::log_table(Clock::duration elapsed) const {
  std::vector<std::pair<std::string_view, Total>> rows(totals_.begin(), totals_.end());
  Total outside{elapsed};
  Total whole{elapsed};
  for (const auto& [name, total] : rows) {
    outside.time -= total.time;
    whole.flops += total.flops;
    whole.calls += total.calls;
  }
  rows.emplace_back("outside the kernels", outside);
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.time; });
  rows.emplace_back("step", whole);

  std::string table = std::format("time per op, mean of {} steps\n  {:<24}{:>7}{:>11}{:>8}{:>9}",
                                  period_, "op", "calls", "ms", "share", "GFLOP/s");
  for (const auto& [name, total] : rows) {
    const std::chrono::duration<double> seconds = total.time;
    table += std::format("\n  {:<24}{:>7}{:>11.3f}{:>7.1f}%", name, total.calls / period_,
                         1e3 * seconds.count() / period_, 100 * (seconds / elapsed));
    if (total.flops > 0) {
      table += std::format("{:>9.0f}", total.flops / seconds.count() / 1e9);
    }
  }
  log::info(table);
}

}  // namespace trainer::cpu
