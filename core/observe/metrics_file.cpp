#include "observe/metrics_file.h"

#include <algorithm>
#include <format>
#include <sstream>

#include <trainer/api/log.h>

namespace trainer {

MetricsFile::MetricsFile(const std::filesystem::path& path)
    : file_(sdk::File::open_to_append(path)) {
  drop_torn_line();
}

std::vector<Event> MetricsFile::last_events() const {
  const uint64_t length = std::min<uint64_t>(file_.size(), 1U << 16U);
  std::istringstream lines(file_.read_at(file_.size() - length, length));
  std::vector<Event> events;
  for (std::string line; std::getline(lines, line);) {
    if (std::optional<Event> event = Event::parse(line)) {
      events.push_back(*std::move(event));
    }
  }
  return events;
}

void MetricsFile::append_line(const std::string& line) {
  try {
    if (failing_) {
      drop_torn_line();
    }
    file_.append(line + '\n');
    failing_ = false;
  } catch (const sdk::FileError& error) {
    if (!std::exchange(failing_, true)) {
      log::warning(std::format("training continues, but metrics are being lost: {}", error.what()));
    }
  }
}

void MetricsFile::drop_torn_line() {
  const uint64_t size = file_.size();
  uint64_t end = size;
  while (end > 0) {
    const uint64_t length = std::min<uint64_t>(end, 4096);
    end -= length;
    const size_t newline = file_.read_at(end, length).rfind('\n');
    if (newline != std::string::npos) {
      end += newline + 1;
      break;
    }
  }
  if (end < size) {
    file_.truncate(end);
  }
}

}  // namespace trainer
