#include "loop/divergence.h"

#include <algorithm>
#include <format>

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

Rollback::Rollback(const Divergence& divergence, const Progress& reached,
                   std::span<const int64_t> snapshots, std::optional<int64_t> earlier_checkpoint,
                   const Options& run)
    : reached_(reached),
      blames_one_step_(divergence.may_be_the_rows() && reached.step > reached.guard.diverged_at),
      to_step_(blames_one_step_ ? snapshots.back() : snapshots.front()) {
  if (reached.guard.rollbacks >= run.integer("max_rollbacks")) {
    throw JointFailure(std::format("{}. The run has gone back {} times, which is run.max_rollbacks",
                                   divergence.what(), reached.guard.rollbacks),
                       divergence.tensor());
  }
  if (!blames_one_step_ && reached.step <= to_step_ + 1) {
    to_step_ = earlier_checkpoint.value_or(to_step_);
  }
  if (to_step_ == reached.step) {
    throw JointFailure(
        std::format("{}. The run has no earlier state to go back to", divergence.what()),
        divergence.tensor());
  }
}

int64_t Rollback::apply_to(Progress& restored, const BatchSizes& sizes) const {
  restored.guard.rollbacks = reached_.guard.rollbacks + 1;
  restored.guard.diverged_at = std::max(reached_.step, reached_.guard.diverged_at);
  restored.guard.skipped_steps = reached_.guard.skipped_steps;
  auto& skips = restored.guard.skipped_steps;
  if (blames_one_step_) {
    ++skips[reached_.step];
    return reached_.next_row - sizes.of(reached_.step);
  }
  const int64_t rows_in_a_step = sizes.of(to_step_ + 1);
  skips.erase(skips.upper_bound(to_step_), skips.end());
  skips[to_step_ + 1] =
      (reached_.next_row - restored.next_row + rows_in_a_step - 1) / rows_in_a_step;
  return restored.next_row;
}

}  // namespace trainer
