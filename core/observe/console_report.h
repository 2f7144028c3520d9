// Reports events to people: in the log, and on a terminal also in a live progress bar.
#pragma once

#include <cstdint>
#include <string>

#include "observe/events.h"
#include "observe/logging.h"

namespace trainer {

/// Describes an `eval` event in words.
std::string describe_evaluation(const Event& event);

class ConsoleReport final : public Observer {
 public:
  /// `headline` names one more field for the line on a step, or is empty.
  ConsoleReport(Logging& logging, int64_t last_step, int64_t every, std::string headline);

  void observe(const Event& event) override;

 private:
  void observe_step(const Event& event);

  Logging* logging_;
  bool live_;
  int64_t last_step_;
  int64_t every_;
  std::string headline_;
  bool has_saved_locally_ = false;
  int64_t steps_seen_ = 0;
  // Moving averages, so that the figures hold still long enough to be read.
  double seconds_ = 0;
  double tokens_ = 0;
  Stopwatch since_drawn_;
};

}  // namespace trainer
