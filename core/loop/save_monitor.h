// Starts saves and reports their outcomes for the loop. It also works without a checkpointer.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "observe/events.h"
#include "world/world.h"

namespace trainer {

class SaveMonitor {
 public:
  /// The arrays' memory must outlive the monitor.
  SaveMonitor(Checkpointer* checkpointer, std::vector<StateArray> arrays, Events& events,
              World& workers);
  SaveMonitor(const SaveMonitor&) = delete;
  SaveMonitor& operator=(const SaveMonitor&) = delete;
  ~SaveMonitor();

  bool has_checkpointer() const { return checkpointer_ != nullptr; }
  /// Whether a persistent save is under way, as of the last report.
  bool is_writing() const;
  TierSet due(SaveMoment moment);
  /// `signalled_at` is the time of the stop signal, if any. For `may_return_to`, see SaveRequest.
  void save(const SaveMoment& moment, TierSet tiers, StateScalars scalars,
            std::optional<double> signalled_at, std::optional<int64_t> may_return_to);
  void wait_copied();
  /// Waits for every save, and reports them.
  void wait_durable();

  /// Reports the saves that have ended, and returns whether one has failed that the run cannot
  /// do without.
  bool poll_failed();
  /// The message of the first save that failed. Every worker must ask, as only some may know yet.
  std::string failure() const;

 private:
  void report(const SaveOutcome& outcome);

  Checkpointer* checkpointer_;
  StateTree state_;
  Events* events_;
  World* workers_;
  std::string failure_;
  /// When each save began, in Unix seconds, by tier and step.
  std::map<std::pair<std::string, int64_t>, double> began_;
  std::map<std::string, double> last_commit_;
  /// The tiers whose last save failed, and was warned of.
  std::set<std::string> failing_;
};

}  // namespace trainer
