// Appends each event to `metrics.jsonl` as one line, in one write.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/sdk/io/file.h>

#include "observe/events.h"

namespace trainer {

class MetricsFile final : public Observer {
 public:
  static constexpr std::string_view name = "metrics.jsonl";

  explicit MetricsFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  /// Returns the last few hundred events in the file.
  std::vector<Event> last_events() const;

  void observe(const Event& event) override { append_line(to_json(event.fields())); }
  void append_line(const std::string& line);

 private:
  /// Drops a last line that a crash or a full disk cut short.
  void drop_torn_line();

  sdk::File file_;
  bool failing_ = false;
};

}  // namespace trainer
