#include <cmath>
#include <format>

#include <trainer/api/scheduler.h>

#include "kit/checks.h"

namespace trainer::kit {
namespace {

constexpr int64_t run_steps = 1000;
/// A run can be lengthened past the end of its schedule.
constexpr int64_t updates_asked = 2 * run_steps;
constexpr double base_rate = 1e-3;

void check_range(const Subject& subject) {
  for (const int64_t steps : {int64_t{1}, int64_t{2}, run_steps}) {
    const Instance<Scheduler> scheduler(subject);
    scheduler->start({.run_steps = steps});
    for (int64_t applied = 0; applied < 2 * steps; ++applied) {
      const double value = scheduler->value(applied, base_rate);
      require(std::isfinite(value) && value >= 0,
              std::format("it gives {} after {} of {} updates", value, applied, steps));
    }
  }
}

void check_purity(const Subject& subject) {
  const Instance<Scheduler> forwards(subject);
  const Instance<Scheduler> backwards(subject);
  forwards->start({.run_steps = run_steps});
  backwards->start({.run_steps = run_steps});
  std::vector<double> values(updates_asked);
  for (int64_t applied = 0; applied < updates_asked; ++applied) {
    values[applied] = forwards->value(applied, base_rate);
  }
  for (int64_t applied = updates_asked - 1; applied >= 0; --applied) {
    require(Value(backwards->value(applied, base_rate)) == Value(values[applied]),
            std::format("its value after {} updates depends on the calls before", applied));
  }
}

}  // namespace

Checks scheduler_checks() {
  return {{"gives finite learning rates of at least 0", check_range},
          {"depends on the position alone", check_purity}};
}

}  // namespace trainer::kit
