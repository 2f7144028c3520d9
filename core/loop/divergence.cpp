#include "loop/divergence.h"

#include <algorithm>
#include <format>

#include "plan/row_plan.h"

namespace trainer {

std::string find_spike(double loss, int64_t step, const Options& run, Progress& progress) {
  constexpr double averaged_steps = 20;
  double& mean = progress.mean_loss;
  if (rolls_back(run) && mean > 0 && loss > run.real("spike_threshold") * mean) {
    return std::format(
        "the loss of step {} is {:.4g}, more than run.spike_threshold ({}) times its recent mean "
        "of {:.4g}",
        step, loss, run.real("spike_threshold"), mean);
  }
  mean = std::max(0.0, mean == 0 ? loss : mean + ((loss - mean) / averaged_steps));
  return "";
}

std::optional<int64_t> furthest_return(const Progress& progress, Configuration& configuration) {
  const Options& run = configuration.core("run");
  if (!rolls_back(run)) {
    return std::nullopt;
  }
  // The first goes back by up to two periods, and each further one by another.
  const auto periods = static_cast<double>(run.integer("max_rollbacks") - progress.guard.rollbacks);
  const double reach = (periods + 1) * configuration.core("elastic").real("snapshot_every");
  const double step = std::max(0.0, static_cast<double>(progress.step) - reach);
  return std::max(static_cast<int64_t>(step), progress.changed_at);
}

Rollback::Rollback(const Divergence& divergence, const Progress& reached, int64_t oldest,
                   Configuration& configuration)
    : reached_(reached),
      blames_one_step_(divergence.may_be_the_rows() && reached.step > reached.guard.diverged_at),
      last_sound_step_(reached.step - 1) {
  if (reached.guard.rollbacks >= configuration.core("run").integer("max_rollbacks")) {
    throw JointFailure(std::format("{}. The run has gone back {} times, which is run.max_rollbacks",
                                   divergence.what(), reached.guard.rollbacks),
                       divergence.tensor());
  }
  if (!blames_one_step_) {
    const int64_t period = configuration.core("elastic").integer("snapshot_every");
    last_sound_step_ = (((reached.step - 1) / period) - 1) * period;
    // Where the run went back to last time stays good, unless not even one step succeeds from
    // there.
    if (reached.step > reached.guard.went_back_to + 1) {
      last_sound_step_ = std::max(last_sound_step_, reached.guard.went_back_to);
    }
  }
  last_sound_step_ = std::max({last_sound_step_, oldest, reached.changed_at});
  if (last_sound_step_ >= reached.step) {
    throw JointFailure(
        std::format("{}. The run has no earlier state to go back to", divergence.what()),
        divergence.tensor());
  }
}

int64_t Rollback::apply_to(Progress& restored, const Assembly& assembly) const {
  restored.changed_at = reached_.changed_at;  // The checkpoint of that step is from before it.
  GuardRecord& guard = restored.guard = reached_.guard;
  ++guard.rollbacks;
  guard.diverged_at = std::max(reached_.step, guard.diverged_at);
  const RowPlan plan = assembly.steps_after(restored);
  auto& skips = guard.skipped_steps;
  if (blames_one_step_) {
    ++skips[reached_.step];
    return reached_.next_row - plan.sizes().of(reached_.step);
  }
  const int64_t sound = last_sound_step_;
  const int64_t first_row = sound == restored.step
                                ? restored.next_row
                                : plan.first_row_of(sound) + plan.sizes().of(sound);
  const int64_t rows_in_a_step = plan.sizes().of(sound + 1);
  guard.went_back_to = sound;
  skips.erase(skips.upper_bound(sound), skips.end());
  skips[sound + 1] = (reached_.next_row - first_row + rows_in_a_step - 1) / rows_in_a_step;
  return first_row;
}

}  // namespace trainer
