// Records nested stretches of time, for the profiler's trace and table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "observe/events.h"

namespace trainer {

class Timeline {
 public:
  /// Stretches beyond this number count in the table, but are left out of the trace.
  static constexpr size_t most_stretches = 1'000'000;

  void begin(std::string_view name);
  void end();
  std::string_view current() const;

  bool is_cut_short() const { return stretches_.size() == most_stretches; }
  /// Returns the JSON of Chrome's tracing, which Perfetto opens.
  std::string as_trace(int rank) const;
  /// Lists each name's mean time per step, without inner stretches, and the largest first.
  std::string as_table(int64_t steps, size_t most_rows) const;

 private:
  struct Total {
    int64_t calls = 0;
    double own_seconds = 0;
    double seconds = 0;
  };
  using Totals = std::map<std::string, Total, std::less<>>;
  struct Stretch {
    Totals::iterator total;
    double start = 0;
    double seconds = 0;
  };

  Stopwatch clock_;
  double began_ = unix_seconds();
  Totals totals_;
  /// While a stretch is open, its `seconds` are those of its inner stretches so far.
  std::vector<Stretch> open_;
  std::vector<Stretch> stretches_;
};

}  // namespace trainer
