#pragma once

#include <filesystem>

#include <trainer/sdk/io/file.h>

#include "observe/events.h"

namespace trainer {

/// Appends each event to `metrics.jsonl` as one line, in one write.
class MetricsFile final : public Observer {
 public:
  explicit MetricsFile(const std::filesystem::path& path);

  void observe(const Event& event) override;

 private:
  /// Drops a last line that a crash or a full disk cut short.
  void drop_torn_line();

  sdk::File file_;
  bool failing_ = false;
};

}  // namespace trainer
