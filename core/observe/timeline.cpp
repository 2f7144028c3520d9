#include "observe/timeline.h"

#include <algorithm>
#include <format>
#include <functional>
#include <utility>

namespace trainer {

void Timeline::begin(std::string_view name) {
  auto total = totals_.find(name);
  open_.push_back(
      {total != totals_.end() ? total : totals_.emplace(name, Total()).first, clock_.seconds()});
}

void Timeline::end() {
  Stretch ended = open_.back();
  open_.pop_back();
  const double seconds = clock_.seconds() - ended.start;
  Total& total = ended.total->second;
  ++total.calls;
  total.seconds += seconds;
  total.own_seconds += seconds - std::exchange(ended.seconds, seconds);
  if (!open_.empty()) {
    open_.back().seconds += seconds;
  }
  if (!is_cut_short()) {
    stretches_.push_back(ended);
  }
}

std::string_view Timeline::current() const {
  return open_.empty() ? std::string_view() : open_.back().total->first;
}

std::string Timeline::as_trace(int rank) const {
  constexpr double microseconds = 1e6;
  std::map<const Total*, std::string> openings;
  for (const auto& [name, total] : totals_) {
    std::string& opening = openings[&total] =
        to_json({{"name", name}, {"ph", "X"}, {"pid", rank}, {"tid", 0}});
    opening.back() = ',';
  }
  std::string json =
      std::format(R"({{"otherData":{{"began":{}}},"traceEvents":[)"
                  R"({{"name":"process_name","ph":"M","pid":{},"args":{{"name":"rank {}"}}}})",
                  began_, rank, rank);
  for (const Stretch& stretch : stretches_) {
    json += std::format(",\n{}\"ts\":{:.3f},\"dur\":{:.3f}}}", openings.at(&stretch.total->second),
                        stretch.start * microseconds, stretch.seconds * microseconds);
  }
  return json + "]}\n";
}

std::string Timeline::as_table(int64_t steps, size_t most_rows) const {
  std::vector<const Totals::value_type*> rows;
  double all = 0;
  for (const auto& row : totals_) {
    rows.push_back(&row);
    all += row.second.own_seconds;
  }
  std::ranges::sort(rows, std::greater(), [](const auto* row) { return row->second.own_seconds; });
  rows.resize(std::min(rows.size(), most_rows));
  const double per_step = 1 / static_cast<double>(steps);
  std::string table = std::format("  {:<34} {:>8} {:>10} {:>7} {:>14}", "for each step", "calls",
                                  "own ms", "share", "with inner ms");
  for (const auto* row : rows) {
    const auto& [calls, own_seconds, seconds] = row->second;
    table += std::format("\n  {:<34} {:>8.6g} {:>10.3f} {:>6.1f}% {:>14.3f}", row->first,
                         static_cast<double>(calls) * per_step, 1e3 * own_seconds * per_step,
                         100 * own_seconds / all, 1e3 * seconds * per_step);
  }
  return table;
}

}  // namespace trainer
