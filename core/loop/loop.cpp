// The one loop:
//   rows -> forward and backward -> gradient transforms -> update or skip -> weight transforms
//        -> agree -> log -> evaluate -> save -> snapshot
#include "loop/loop.h"

#include <cmath>
#include <format>
#include <functional>
#include <optional>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/api/trace.h>

#include "inspect/debugger.h"
#include "inspect/non_finite.h"
#include "inspect/profiler.h"
#include "loop/divergence.h"
#include "loop/evaluation.h"
#include "loop/save_signal.h"
#include "loop/step_report.h"
#include "loop/stepper.h"
#include "mesh/agree.h"
#include "mesh/mesh.h"
#include "plan/run_length.h"

namespace trainer {
namespace {

class Loop {
 public:
  explicit Loop(const Job& job)
      : job_(job),
        progress_(job.record->progress),
        run_(job.assembly->configuration().core("run")),
        scaling_(job.assembly->loss_scaling()),
        first_step_(progress_.step),
        length_(job.assembly->length()),
        last_step_(has_reached_target() ? first_step_ : length_.last_step()),
        stepper_(*job.assembly, *job.training, progress_),
        reports_(*job.assembly),
        profiler_(*job.assembly, job.folder->profile_folder()),
        debugger_(*job.assembly, job.folder->debug_folder(), job.journal->events()) {}

  Ending run() {
    try {
      return take_steps();
    } catch (const JointFailure&) {
      job_.state->set_torn(true);
      throw;
    } catch (const std::exception&) {
      if (job_.worker->must_regroup()) {
        settle();
      }
      throw;
    }
  }

 private:
  Ending take_steps() {
    // Before the first step come an evaluation that was cut short, and an initial save.
    const std::string& final_failure = job_.worker->final_failure();
    Agreement agreed = agree_on(
        {.stop = !final_failure.empty(), .tiers_due = tiers_due(false, job_.saves_at_once)});
    bool preempted = evaluate_and_save(agreed);
    while (!preempted && !agreed.regroup && progress_.step < last_step_) {
      profiler_.begin_step(progress_.step + 1);
      agreed = train_step();
      preempted = evaluate_and_save(agreed);
      if (!preempted && is_snapshot_due()) {
        stalling("snapshot", [&] { job_.state->snapshot(); });
      }
      if (profiler_.end_step(progress_.step)) {
        step_clock_.restart();
      }
    }

    job_.saver->wait_durable();
    check_saves(agree_on({.save_failed = job_.saver->poll_failed()}));
    if (!preempted && progress_.step < last_step_) {
      return Ending::regroups;
    }
    if (progress_.step > first_step_) {
      emit(reports_.memory_event(progress_.step));
    }
    if (preempted && !final_failure.empty()) {
      throw JointFailure(final_failure);
    }
    if (preempted && !job_.saver->saves()) {
      throw JointFailure(std::format(
          "stopped at step {}; checkpoint.name is none, so nothing was saved", progress_.step));
    }
    if (!preempted && progress_.updates == 0) {
      throw JointFailure("no step made an update: each had no target, or a non-finite gradient");
    }
    if (preempted) {
      return Ending::preempted;
    }
    return has_reached_target() ? Ending::target : Ending::finished;
  }

  bool has_reached_target() const { return length_.reaches_target(job_.record->evaluation); }

  Agreement train_step() {
    const int64_t step = progress_.step + 1;
    const size_t sent_before = job_.assembly->world().bytes_sent();
    debugger_.watch_training(step, scaling_.resume(progress_.scaler).loss_scale,
                             [&] { stepper_.queue_gradients(is_watched(step)); });

    // Until here a save could go on reading the state.
    stalling("wait for a save", [&] { job_.saver->wait_copied(); });
    stepper_.queue_update([&] { confirm_update(); }, [&] { job_.state->set_torn(true); });
    job_.state->set_torn(false);
    progress_.step = step;
    job_.record->evaluation.clear();
    progress_.evaluation_pending = length_.evaluates(step);

    // Taking workers in waits for the saves, so training rather goes on until those have ended.
    Agreement agreed =
        agree_on({.stop = job_.stop->arrived(),
                  .save_failed = job_.saver->poll_failed(),
                  .regroup = job_.worker->others_wait_to_join() && !job_.saver->is_writing(),
                  .tiers_due = tiers_due(false, take_save_request())});
    if (agreed.regroup && agreed.tiers_due != 0 && !std::exchange(has_put_off_regroup_, true)) {
      agreed.regroup = false;  // Only once, or continuous saves would keep them out.
    }
    step_bytes_sent_ = job_.assembly->world().bytes_sent() - sent_before;

    // A device is left to work on this step, unless its outcome is needed now.
    const bool pauses = agreed.stop || agreed.save_failed || agreed.tiers_due != 0 ||
                        progress_.evaluation_pending || is_snapshot_due() || is_watched(step) ||
                        is_watched(step + 1);
    debugger_.report();
    while (stepper_.has_result(pauses)) {
      conclude(stepper_.take_result(), true);
    }
    emit(reports_.summary_event(step));
    check_saves(agreed);
    return agreed;
  }

  /// A loss may let a step's last collective end for only some workers of a replica. Whoever
  /// passes this barrier knows that all can apply the step. Whoever does not keeps the state both
  /// before and after it, so one of the two is whole.
  void confirm_update() {
    const Mesh& mesh = job_.assembly->mesh();
    if (!mesh.world().is_elastic() || mesh.size(Axis::data) == mesh.world().workers()) {
      return;
    }
    try {
      agree_on({});
    } catch (const Error&) {
      if (!job_.worker->must_regroup()) {
        throw;
      }
      job_.state->last_snapshot();
    }
  }

  /// This worker may have applied a step whose agreement never came.
  void settle() {
    try {
      while (stepper_.has_result(true)) {
        conclude(stepper_.take_result(), false);
      }
    } catch (const JointFailure&) {
      job_.state->set_torn(true);  // The next generation will meet it too.
    }
  }

  void conclude(const StepResult& result, bool is_agreed) {
    const Verdict& verdict = result.verdict;
    progress_.next_row = result.first_row + result.rows;
    progress_.rows_short += result.step == length_.last_step() ? length_.last_step_lacks() : 0;
    if (scaling_.dynamic) {
      progress_.scaler = verdict.scaler;
    }
    report(result, is_agreed);
    if (const double loss = verdict.loss_sum / result.weight; std::isfinite(loss)) {
      if (const std::string spike = find_spike(loss, result.step, run_, progress_);
          !spike.empty()) {
        diverge(spike, result.step, "", true);
      }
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

  bool is_watched(int64_t step) const { return profiler_.watches(step) || debugger_.watches(step); }

  bool is_snapshot_due() const { return job_.state->is_snapshot_due(progress_.step); }

  void stalling(std::string_view what, const std::function<void()>& action) {
    const TraceSpan span(what);
    const Stopwatch stall;
    action();
    stall_seconds_ += stall.seconds();
  }

  /// Returns whether the run stops here, before its end.
  bool evaluate_and_save(Agreement agreed) {
    progress_.evaluation_pending = progress_.evaluation_pending && job_.held_out != nullptr;
    if (progress_.evaluation_pending) {
      progress_.evaluation_pending = !evaluation_round();
      step_clock_.restart();
      if (has_reached_target()) {
        last_step_ = progress_.step;
      }
      // The result may make this step the last, or the best.
      agreed.tiers_due |= agree_on({.tiers_due = tiers_due(false)}).tiers_due;
    }

    const bool preempted =
        progress_.evaluation_pending || (agreed.stop && progress_.step < last_step_);
    if (preempted) {
      if (!job_.stop->arrived() && job_.worker->final_failure().empty()) {
        log::info("stopping, since another worker has had a signal or reached its time limit");
      }
      agreed.tiers_due |= agree_on({.tiers_due = tiers_due(true)}).tiers_due;
    }
    if (agreed.tiers_due != 0) {
      const TraceSpan span("save");
      job_.saver->save(moment(preempted), agreed.tiers_due, job_.state->scalars(),
                       job_.stop->signalled_at(),
                       furthest_return(progress_, job_.assembly->configuration()));
      step_clock_.restart();
    }
    return preempted;
  }

  /// Returns false if a request to stop cut the round short.
  bool evaluation_round() {
    // A round that is longer than the time limit would otherwise hold the run up for ever.
    const bool ignores_clock = progress_.step == first_step_;
    const auto interrupted = [&] {
      return agree_on({.stop = ignores_clock ? job_.stop->signalled() : job_.stop->arrived()}).stop;
    };
    const TraceSpan span("evaluation");
    std::optional<Event> event;
    const auto passes = [&] {
      event = evaluate(*job_.assembly, *job_.held_out, progress_.step, interrupted);
      return event.has_value();
    };
    debugger_.watch_evaluation(progress_.step, passes);
    if (!event) {
      return false;
    }
    job_.journal->note_result(*event, true);
    if (is_fatal((*event)["loss"].real())) {
      const std::string place = locate_non_finite(*job_.assembly, std::nullopt, passes);
      diverge(not_finite("evaluation loss", progress_.step) +
                  (place.empty() ? "" : "; that begins at " + place),
              progress_.step, "", false);
    }
    for (const auto& [name, value] : event->fields()) {
      if (is_metric(name, value) && std::isfinite(value.real())) {
        job_.record->evaluation[name] = value.real();
      }
    }
    return true;
  }

  void report(const StepResult& result, bool is_agreed) {
    const TraceSpan span("log");
    const StepReport::Times times{step_clock_.lap(), std::exchange(stall_seconds_, 0)};
    job_.journal->note_result(reports_.step_event(result, progress_.updates, times), is_agreed);
    job_.worker->note_step(result.step);
    emit(is_agreed ? reports_.norms_event(result) : std::nullopt);
    // By the second step the allocator has all that training needs.
    const bool is_second = result.step == first_step_ + 2;
    if (is_second && result.step < last_step_) {
      emit(reports_.memory_event(result.step));
    }
    if ((is_second || result.step == last_step_) && job_.assembly->world().workers() > 1) {
      emit(Event("traffic", result.step).with("sent_bytes", step_bytes_sent_));
    }
  }

  void emit(const std::optional<Event>& event) const {
    if (event) {
      job_.journal->events().emit(*event);
    }
  }

  /// To follow a message that a value is not finite. Without the other workers it names only the
  /// rows.
  std::string whereabouts(const StepResult& result, bool is_agreed) {
    const std::string place = is_agreed ? stepper_.locate_fault(result) : "";
    return std::format("; {}the step has rows {} to {}",
                       place.empty() ? "" : std::format("that begins at {}, and ", place),
                       result.first_row, result.first_row + result.rows - 1);
  }

  void count_skip(const StepResult& result, bool is_agreed) {
    const std::string& tensor = result.non_finite_gradient;
    const std::string cause =
        std::format("the gradient of {} is not finite", tensor.empty() ? "the model" : tensor);
    const std::string skip = std::format("step {} makes no update: {} (skipped so far: {})",
                                         result.step, cause, ++progress_.skips);
    if (scaling_.can_fall_from(result.verdict.loss_scale)) {
      log::info(std::format("{}; the loss scale is now {}", skip, progress_.scaler.loss_scale));
      return;
    }
    const std::string where = whereabouts(result, is_agreed);
    log::warning(skip + where);
    if (++progress_.consecutive_skips >= run_.integer("max_consecutive_skips")) {
      diverge(
          std::format("{}, and the skips in a row have reached run.max_consecutive_skips ({}){}",
                      cause, progress_.consecutive_skips, where),
          result.step, tensor, false);
    }
  }

  bool is_fatal(double loss) const {
    return !std::isfinite(loss) && (run_.boolean("check_loss") || rolls_back(run_));
  }

  std::string not_finite(std::string_view which, int64_t step) const {
    return std::format("the {} of step {} is not finite{}", which, step,
                       rolls_back(run_) ? "" : " (run.check_loss=false would go on)");
  }

  // A resume would start from weights that may be ruined already, hence the other folder.
  [[noreturn]] void diverge(const std::string& cause, int64_t step, const std::string& tensor,
                            bool may_be_the_rows) {
    progress_.step = step;
    while (stepper_.has_result(true)) {
      stepper_.take_result();  // The device may be a step further.
    }
    const bool is_fp16 = job_.assembly->configuration().core("precision").is("dtype", "fp16");
    throw Divergence(cause,
                     std::format("try {}a lower optimizer.lr in another run.dir",
                                 is_fp16 ? "precision.dtype=bf16, which has more range, or " : ""),
                     tensor, may_be_the_rows);
  }

  void check_saves(const Agreement& agreed) const {
    if (agreed.save_failed) {
      throw JointFailure(job_.saver->failure());
    }
  }

  SaveMoment moment(bool preempted, bool requested = false) const {
    return {.step = progress_.step,
            .finished = progress_.step >= last_step_,
            .preempted = preempted,
            .requested = requested,
            .evaluation = job_.record->evaluation};
  }

  TierSet tiers_due(bool preempted, bool requested = false) const {
    return job_.saver->due(moment(preempted, requested));
  }

  Agreement agree_on(const Agreement& mine) const {
    const TraceSpan span("agree");
    return agree(job_.assembly->mesh().hosts(), mine);
  }

  Job job_;
  Progress& progress_;
  const Options& run_;
  const LossScaling& scaling_;
  /// The step at which this invocation began.
  int64_t first_step_;
  const RunLength& length_;
  int64_t last_step_;
  Stepper stepper_;
  StepReport reports_;
  Profiler profiler_;
  Debugger debugger_;
  /// Runs on from one step into the next, so that no time escapes `tokens_per_second` but that of
  /// evaluations and saves.
  Stopwatch step_clock_;
  /// For saves and snapshots, since the last step was reported.
  double stall_seconds_ = 0;
  size_t step_bytes_sent_ = 0;
  bool has_put_off_regroup_ = false;
};

}  // namespace

Ending run_loop(const Job& job) {
  return Loop(job).run();
}

}  // namespace trainer
