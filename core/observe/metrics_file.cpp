#include "observe/metrics_file.h"

#include <algorithm>
#include <format>

#include <trainer/api/log.h>

namespace trainer {

MetricsFile::MetricsFile(const std::filesystem::path& path)
    : file_(sdk::File::open_to_append(path)) {
  drop_torn_line();
}

void MetricsFile::observe(const Event& event) {
  try {
    if (failing_) {
      drop_torn_line();
    }
    file_.append(to_json(event.fields()) + '\n');
    failing_ = false;
  } catch (const sdk::FileError& error) {
    if (!std::exchange(failing_, true)) {
      log::warning(std::format("training goes on, but metrics are being lost: {}", error.what()));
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
