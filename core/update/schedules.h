// The schedulers of a run, and which of them drives what.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/scheduler.h>

#include "config/configuration.h"
#include "state/rewarming.h"

namespace trainer {

class Schedules {
 public:
  enum class Quantity { rate, weight_decay };

  explicit Schedules(Configuration& configuration);

  /// Returns the scheduler of `[scheduler]` itself.
  Scheduler& outermost() const { return *schedules_.front().scheduler; }
  /// Returns the last scheduler that drives the quantity for a group with these tags, or null.
  const Scheduler* driver_of(Quantity quantity, const std::set<std::string>& tags) const;

  /// Refuses a tag that is not among these, and a schedule of a decay that the optimizer lacks.
  void check(const std::set<std::string>& all_tags, bool has_weight_decay) const;
  void start(int64_t run_steps);

  /// Returns one scheduler's value, including the warm-up of a run that was extended.
  double value(const Scheduler& scheduler, int64_t applied, double base) const;
  void set_rewarming(Rewarming rewarming) { rewarming_ = std::move(rewarming); }
  /// Returns the warm-up that leads to these curves from the last learning rates of `shorter`,
  /// which has the same schedules and has served `applied` updates.
  Rewarming rewarming_from(const Schedules& shorter, int64_t applied, double base) const;

 private:
  struct Schedule {
    std::unique_ptr<Scheduler> scheduler;
    const Options* options;
    Quantity quantity;
  };

  std::vector<Schedule> schedules_;
  int64_t run_steps_ = 0;
  Rewarming rewarming_;
};

}  // namespace trainer
