// The schedulers of a run, and which of them drives what.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <trainer/api/scheduler.h>

#include "config/configuration.h"

namespace trainer {

class Schedules {
 public:
  enum class Quantity { rate, weight_decay };

  explicit Schedules(Configuration& configuration);

  /// `[scheduler]` itself.
  Scheduler& outermost() const { return *schedules_.front().scheduler; }
  /// The last that drives this for a group with these tags; null if none does.
  const Scheduler* driver_of(Quantity quantity, const std::set<std::string>& tags) const;

  /// Refuses a tag that is not among these, and a schedule of a decay that the optimizer lacks.
  void check(const std::set<std::string>& all_tags, bool has_weight_decay) const;
  void start(int64_t run_steps);

 private:
  struct Schedule {
    std::unique_ptr<Scheduler> scheduler;
    const Options* options;
    Quantity quantity;
  };

  std::vector<Schedule> schedules_;
};

}  // namespace trainer
