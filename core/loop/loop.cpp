// The one loop:
//   rows -> forward and backward -> gradient transforms -> agree -> update or skip
//        -> weight transforms -> log -> evaluate -> save
#include "loop/loop.h"

#include <cmath>
#include <format>
#include <optional>

#include <trainer/api/log.h>

#include "loop/evaluation.h"
#include "loop/stepper.h"
#include "mesh/agree.h"

namespace trainer {
namespace {

// A resume would start from weights that may be ruined already.
constexpr std::string_view divergence_remedy = "try a lower optimizer.lr in another run.dir";

class Loop {
 public:
  explicit Loop(const Job& job)
      : job_(job),
        progress_(job.record->progress),
        run_(job.assembly->configuration().core("run")),
        first_step_(progress_.step),
        last_step_(run_.integer("steps")),
        evaluate_every_(job.assembly->configuration().core("eval").integer("every")),
        stepper_(*job.assembly, *job.training, progress_) {}

  LoopResult run() {
    // Before the first step come an evaluation that was cut short, and an initial save.
    bool preempted = evaluate_and_save(agree_on({.tiers_due = tiers_due(false)}));
    while (!preempted && progress_.step < last_step_) {
      preempted = evaluate_and_save(train_step());
    }

    job_.saver->wait_durable();
    check_saves(agree_on({.save_failed = job_.saver->poll_failed()}));
    if (preempted && !job_.saver->saves()) {
      throw Error(std::format("stopped at step {}; checkpoint.name is none, so nothing was saved",
                              progress_.step));
    }
    if (!preempted && progress_.updates == 0) {
      throw Error("no step made an update: each had no target, or a non-finite gradient");
    }
    return {.preempted = preempted, .productive_seconds = productive_seconds_};
  }

 private:
  Agreement train_step() {
    const int64_t step = ++progress_.step;
    const StepSums sums = stepper_.accumulate_gradients();
    progress_.next_row += sums.rows;

    // Until here a save could go on reading the state.
    const Stopwatch stall;
    job_.saver->wait_copied();
    productive_seconds_ -= stall.seconds();

    stepper_.transform_gradients(step);
    const Agreement agreed = agree_on({.loss_sum = sums.metrics.at("loss"),
                                       .squared_norm = stepper_.squared_gradient_norm(),
                                       .stop = job_.stop->arrived(),
                                       .save_failed = job_.saver->poll_failed(),
                                       .tiers_due = tiers_due(false)});
    const double loss = agreed.loss_sum / sums.weight;
    const double norm = std::sqrt(agreed.squared_norm);
    const double rate = stepper_.learning_rate(progress_.updates);

    const bool diverged = sums.targets > 0 && is_fatal(loss);
    const bool skipped = sums.targets == 0 || diverged || !std::isfinite(norm);
    if (!skipped) {
      ++progress_.updates;
      progress_.consecutive_skips = 0;
      stepper_.update(progress_, rate, norm);
    }
    report(sums, Event("step", step)
                     .with("loss", loss)
                     .with("lr", rate)
                     .with("grad_norm", norm)
                     .with("skipped", skipped));

    if (diverged) {
      throw loss_divergence("loss", stepper_.non_finite_gradient());
    }
    if (sums.targets == 0) {
      log::warning(std::format("step {} has no target, and makes no update", step));
    } else if (skipped) {
      count_skip();
    }
    stepper_.discard_gradients();
    check_saves(agreed);
    progress_.evaluation_pending =
        step == last_step_ || (evaluate_every_ > 0 && step % evaluate_every_ == 0);
    return agreed;
  }

  /// Returns whether the run stops here, before its end.
  bool evaluate_and_save(Agreement agreed) {
    std::optional<double> evaluation_loss;
    progress_.evaluation_pending = progress_.evaluation_pending && job_.held_out != nullptr;
    if (progress_.evaluation_pending) {
      evaluation_loss = evaluation_round();
      progress_.evaluation_pending = !evaluation_loss;
      step_clock_.restart();
    }

    const bool preempted =
        progress_.evaluation_pending || (agreed.stop && progress_.step < last_step_);
    if (preempted) {
      agreed.tiers_due |= agree_on({.tiers_due = tiers_due(true)}).tiers_due;
    }
    if (agreed.tiers_due != 0) {
      job_.saver->save(progress_.step, agreed.tiers_due,
                       collect_scalars(*job_.record, job_.assembly->stateful_components()),
                       evaluation_loss);
      step_clock_.restart();
    }
    return preempted;
  }

  /// Returns the loss, or nothing if a request to stop cut the round short.
  std::optional<double> evaluation_round() {
    // A round that is longer than the time limit would otherwise hold the run up for ever.
    const bool ignores_clock = progress_.step == first_step_;
    const auto interrupted = [&] {
      return agree_on({.stop = ignores_clock ? job_.stop->signalled() : job_.stop->arrived()}).stop;
    };
    const std::optional<Event> event =
        evaluate(*job_.assembly, *job_.held_out, progress_.step, interrupted);
    if (!event) {
      return std::nullopt;
    }
    job_.events->emit(*event);
    const double loss = (*event)["loss"].real();
    if (is_fatal(loss)) {
      throw loss_divergence("evaluation loss", "");
    }
    return loss;
  }

  void report(const StepSums& sums, Event& event) {
    const double seconds = step_clock_.lap();
    productive_seconds_ += seconds;
    event.with("first_row", sums.first_row)
        .with("rows", sums.rows)
        .with("tokens", sums.tokens)
        .with("targets", sums.targets)
        .with("seconds", seconds)
        .with("tokens_per_second", static_cast<double>(sums.tokens) / seconds);
    for (const auto& [name, sum] : sums.metrics) {
      event.with(name, sum / sums.weight);
    }
    job_.events->emit(event);
  }

  void count_skip() {
    const std::string tensor = stepper_.non_finite_gradient();
    const std::string cause =
        std::format("the gradient of {} is not finite", tensor.empty() ? "the model" : tensor);
    log::warning(std::format("step {} makes no update: {} (skipped so far: {})", progress_.step,
                             cause, ++progress_.skips));
    if (++progress_.consecutive_skips >= run_.integer("max_consecutive_skips")) {
      throw Divergence(std::format("{}, and the skips in a row have reached "
                                   "run.max_consecutive_skips ({}); {}",
                                   cause, progress_.consecutive_skips, divergence_remedy),
                       tensor);
    }
  }

  bool is_fatal(double loss) const { return !std::isfinite(loss) && run_.boolean("check_loss"); }

  Divergence loss_divergence(std::string_view which, std::string tensor) const {
    return {std::format("the {} of step {} is not finite; {}, or go on "
                        "regardless with run.check_loss=false",
                        which, progress_.step, divergence_remedy),
            std::move(tensor)};
  }

  void check_saves(const Agreement& agreed) const {
    if (agreed.save_failed) {
      throw Error(job_.saver->failure());
    }
  }

  TierSet tiers_due(bool preempted) const {
    return job_.saver->due(progress_.step, progress_.step >= last_step_, preempted);
  }

  Agreement agree_on(const Agreement& mine) const { return agree(job_.assembly->workers(), mine); }

  Job job_;
  Progress& progress_;
  const Options& run_;
  /// The step at which this invocation began.
  int64_t first_step_;
  int64_t last_step_;
  int64_t evaluate_every_;
  Stepper stepper_;
  /// Runs on from one step into the next, so that no time escapes `tokens_per_second` but that of
  /// evaluations and saves.
  Stopwatch step_clock_;
  double productive_seconds_ = 0;
};

}  // namespace

LoopResult run_loop(const Job& job) {
  return Loop(job).run();
}

}  // namespace trainer
