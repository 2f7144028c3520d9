// The interface of a schedule for the learning rate or the weight decay.
#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/component.h>

namespace trainer {

struct SchedulerSetup {
  /// The number of updates to schedule: the whole run's, or those that remain for a phase.
  int64_t run_steps = 0;
  /// Whether this is `[scheduler]` itself, and not a schedule nested in it.
  bool is_outermost = true;
};

/// Gives each update its learning rate, or its weight decay. The host stores the position.
class Scheduler : public Component {
 public:
  static constexpr Kind kind = Kind::scheduler;

  /// How many updates it lasts as a phase of another schedule, if its options say.
  virtual std::optional<int64_t> length() const { return std::nullopt; }
  /// Whether it keeps the optimizer's own value, apart from any warm-up.
  virtual bool is_constant() const { return false; }

  /// Called once, before any `value`.
  virtual void start(const SchedulerSetup& setup) = 0;

  /// The value for the next update, after `applied` have been applied. `base` is the optimizer's
  /// own learning rate or weight decay.
  virtual double value(int64_t applied, double base) const = 0;
};

}  // namespace trainer
