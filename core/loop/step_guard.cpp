#include "loop/step_guard.h"

#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/log.h>

#include "inspect/non_finite.h"
#include "loop/divergence.h"
#include "plan/run_length.h"

namespace trainer {

StepGuard::StepGuard(const Job& job, Stepper& stepper)
    : assembly_(*job.assembly),
      run_(assembly_.configuration().core("run")),
      progress_(job.record->progress),
      stepper_(stepper) {}

void StepGuard::accept(const StepResult& result, bool is_agreed) {
  const Verdict& verdict = result.verdict;
  const RunLength& length = assembly_.length();
  progress_.next_row = result.first_row + result.rows;
  progress_.rows_short += result.step == length.last_step() ? length.last_step_lacks() : 0;
  if (progress_.tokens > 0 || result.step == progress_.first_step + 1) {
    progress_.tokens += result.tokens;
  }
  if (assembly_.loss_scaling().dynamic) {
    progress_.scaler = verdict.scaler;
  }
  // Other objectives' losses come near 0, where doubling is no sign of trouble.
  if (const double loss = verdict.loss_sum / result.weight;
      std::isfinite(loss) && assembly_.objective_needs().is_models_loss) {
    check_for_spike(loss, result.step);
  }
  if (verdict.applied) {
    ++progress_.updates;
    ++progress_.optimizer_updates;
    progress_.consecutive_skips = 0;
  } else if (result.targets == 0) {
    log::warning(std::format("step {} has no target, and makes no update", result.step));
  } else if (is_fatal(verdict.loss_sum)) {
    diverge(not_finite("loss", result.step) + whereabouts(result, is_agreed), result.step,
            result.non_finite_gradient, true);
  } else {
    count_skip(result, is_agreed);
  }
}

void StepGuard::check_evaluation(double loss, const std::function<void()>& evaluate) {
  if (is_fatal(loss)) {
    const std::string place = locate_non_finite(assembly_, std::nullopt, evaluate);
    diverge(not_finite("evaluation loss", progress_.step) +
                (place.empty() ? "" : "; that begins at " + place),
            progress_.step, "", false);
  }
}

void StepGuard::check_for_spike(double loss, int64_t step) {
  constexpr double averaged_steps = 20;
  double& mean = progress_.mean_loss;
  if (rolls_back(run_) && mean > 0 && loss > run_.real("spike_threshold") * mean) {
    diverge(std::format("the loss of step {} is {:.4g}, more than run.spike_threshold ({}) times "
                        "its recent mean "
                        "of {:.4g}",
                        step, loss, run_.real("spike_threshold"), mean),
            step, "", true);
  }
  mean = std::max(0.0, mean == 0 ? loss : mean + ((loss - mean) / averaged_steps));
}

// Completes a message that a value is not finite. Without the other workers it can name only the
// step's sequences.
std::string StepGuard::whereabouts(const StepResult& result, bool is_agreed) {
  const std::string place = is_agreed ? stepper_.locate_fault(result) : "";
  return std::format("; {}the step has sequences {} to {}",
                     place.empty() ? "" : std::format("that begins at {}, and ", place),
                     result.first_row, result.first_row + result.rows - 1);
}

void StepGuard::count_skip(const StepResult& result, bool is_agreed) {
  const std::string& tensor = result.non_finite_gradient;
  const std::string cause =
      std::format("the gradient of {} is not finite", tensor.empty() ? "the model" : tensor);
  const std::string skip = std::format("step {} makes no update: {} (skipped so far: {})",
                                       result.step, cause, ++progress_.skips);
  if (assembly_.loss_scaling().can_fall_from(result.verdict.loss_scale)) {
    log::info(std::format("{}; the loss scale is now {}", skip, progress_.scaler.loss_scale));
    return;
  }
  const std::string where = whereabouts(result, is_agreed);
  log::warning(skip + where);
  if (++progress_.consecutive_skips >= run_.integer("max_consecutive_skips")) {
    diverge(
        std::format("{}, and the consecutive skips have reached run.max_consecutive_skips ({}){}",
                    cause, progress_.consecutive_skips, where),
        result.step, tensor, false);
  }
}

bool StepGuard::is_fatal(double loss) const {
  return !std::isfinite(loss) && (run_.boolean("check_loss") || rolls_back(run_));
}

std::string StepGuard::not_finite(std::string_view which, int64_t step) const {
  return std::format("the {} of step {} is not finite{}", which, step,
                     rolls_back(run_) ? "" : " (run.check_loss=false would continue)");
}

// A resume would start from weights that may be ruined already, hence the other folder.
void StepGuard::diverge(const std::string& cause, int64_t step, const std::string& tensor,
                        bool may_be_the_batch) {
  progress_.step = step;
  while (stepper_.has_result(true)) {
    stepper_.take_result();  // The device may be a step further.
  }
  const bool is_fp16 = assembly_.configuration().core("precision").is("dtype", "fp16");
  throw Divergence(cause,
                   std::format("try {}a lower optimizer.lr in another run.dir",
                               is_fp16 ? "precision.dtype=bf16, which has more range, or " : ""),
                   tensor, may_be_the_batch);
}

}  // namespace trainer
