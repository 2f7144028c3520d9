#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/component.h>

namespace trainer {

struct SchedulerSetup {
  /// The updates that it is to serve: the run's, or those left to a phase.
  int64_t run_steps = 0;
  /// It is `[scheduler]` itself, and not one within that.
  bool is_outermost = true;
};

/// Gives each update its learning rate, or its weight decay. The host stores the position.
class Scheduler : public Component {
 public:
  static constexpr Kind kind = Kind::scheduler;

  /// The updates that it lasts as a phase, if its options say.
  virtual std::optional<int64_t> length() const { return std::nullopt; }

  /// Called once, before any `value`.
  virtual void start(const SchedulerSetup& setup) = 0;

  /// The value for the update that follows `applied` applied ones; `base` is the optimizer's.
  virtual double value(int64_t applied, double base) const = 0;
};

}  // namespace trainer
