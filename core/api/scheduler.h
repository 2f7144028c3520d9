#pragma once

#include <cstdint>

#include <trainer/api/component.h>

namespace trainer {

/// Host-owned.
struct SchedulerSetup {
  int64_t run_steps = 0;
};

/// Gives each update its learning rate. The host stores the position.
class TRAINER_API Scheduler : public Component {
 public:
  static constexpr Kind kind = Kind::scheduler;

  /// Called once, before any `value`.
  virtual void start(const SchedulerSetup& setup) = 0;

  /// The rate of the update that follows `applied` applied ones; `base` is the optimizer's rate.
  virtual double value(int64_t applied, double base) const = 0;
};

}  // namespace trainer
