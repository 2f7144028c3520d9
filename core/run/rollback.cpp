#include "run/rollback.h"

#include <algorithm>
#include <format>

#include "plan/batch_plan.h"

namespace trainer {

Rollback::Rollback(const Divergence& divergence, const Progress& reached, int64_t oldest,
                   Configuration& configuration)
    : reached_(reached),
      blames_one_step_(divergence.may_be_the_batch() && reached.step > reached.guard.diverged_at),
      last_sound_step_(reached.step - 1) {
  if (reached.guard.rollbacks >= configuration.core("run").integer("max_rollbacks")) {
    throw JointFailure(
        std::format("{}. The run has rolled back {} times, which is run.max_rollbacks",
                    divergence.what(), reached.guard.rollbacks),
        divergence.tensor());
  }
  if (!blames_one_step_) {
    const int64_t period = configuration.core("elastic").integer("snapshot_every");
    last_sound_step_ = (((reached.step - 1) / period) - 1) * period;
    // The last rollback's target stays sound, unless not even one step succeeds from there.
    if (reached.step > reached.guard.went_back_to + 1) {
      last_sound_step_ = std::max(last_sound_step_, reached.guard.went_back_to);
    }
  }
  last_sound_step_ = std::max({last_sound_step_, oldest, reached.changed_at});
  if (last_sound_step_ >= reached.step) {
    throw JointFailure(
        std::format("{}. The run has no earlier state to roll back to", divergence.what()),
        divergence.tensor());
  }
}

int64_t Rollback::apply_to(Progress& restored, const Assembly& assembly) const {
  restored.changed_at = reached_.changed_at;  // The checkpoint of that step is from before it.
  restored.budget_step = reached_.budget_step;
  GuardRecord& guard = restored.guard = reached_.guard;
  ++guard.rollbacks;
  guard.diverged_at = std::max(reached_.step, guard.diverged_at);
  const BatchPlan plan = assembly.steps_after(restored);
  auto& skips = guard.skipped_steps;
  if (blames_one_step_) {
    ++skips[reached_.step];
    return reached_.next_row - plan.sizes().of(reached_.step);
  }
  const int64_t sound = last_sound_step_;
  const int64_t first_row = sound == restored.step
                                ? restored.next_row
                                : plan.first_sequence_of(sound) + plan.sizes().of(sound);
  const int64_t batch_size = plan.sizes().of(sound + 1);
  guard.went_back_to = sound;
  skips.erase(skips.upper_bound(sound), skips.end());
  skips[sound + 1] = (reached_.next_row - first_row + batch_size - 1) / batch_size;
  return first_row;
}

}  // namespace trainer
