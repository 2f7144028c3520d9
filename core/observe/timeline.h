#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "observe/events.h"

namespace trainer {

/// Nested stretches of time.
class Timeline {
 public:
  /// Later ones count in the table, and are left out of the trace.
  static constexpr size_t most_stretches = 1'000'000;

  void begin(std::string_view name);
  void end();
  std::string_view current() const;

  bool is_cut_short() const { return stretches_.size() == most_stretches; }
  /// In the JSON of Chrome's tracing, which Perfetto opens.
  std::string as_trace(int rank) const;
  /// By name, the time that is in no inner stretch, as a mean over so many steps; the largest
  /// first.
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
  /// Their `seconds` are those of their inner ones so far.
  std::vector<Stretch> open_;
  std::vector<Stretch> stretches_;
};

}  // namespace trainer
