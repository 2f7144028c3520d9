// The training loop. On every worker, each step goes through these stages:
//
//   1. batch      Take this worker's sequences, which another thread has read ahead, or which
//                 the objective makes now.
//   2. gradients  Run them forward and backward, one micro-batch at a time.
//   3. update     Decide whether the gradients can be used, and if so apply them.
//   4. agree      Settle with the other workers whether to stop, to save or to regroup.
//   5. log        Report the step, and check it for divergence.
//   6. evaluate   Run the validation set, if that is due.
//   7. save       Begin the checkpoints that are due. They are written during the next steps.
//   8. snapshot   Copy the state in memory, for a rollback or for the next generation.
//
// Workers *agree* by ORing their flags. They act only on the result, so all of them act alike.
// The state is *torn* while an update is changing it, and must then be neither saved nor copied.
// A *generation* is the workers of an elastic run that train together until they regroup, which
// they do when one is lost or others wait to join.
#include "loop/loop.h"

#include <format>
#include <string>

#include <trainer/api/trace.h>

#include "inspect/debugger.h"
#include "inspect/profiler.h"
#include "loop/joint_failure.h"
#include "loop/reference_pass.h"
#include "loop/regrouping.h"
#include "loop/save_signal.h"
#include "loop/step_guard.h"
#include "loop/step_report.h"
#include "loop/validation.h"
#include "plan/run_length.h"

namespace trainer {
namespace {

class Loop {
 public:
  explicit Loop(const Job& job)
      : job_(job),
        progress_(job.record->progress),
        stepper_(*job.assembly, *job.training, progress_, job.objective),
        report_(job),
        guard_(job, stepper_),
        regrouping_(job),
        profiler_(*job.assembly, job.folder->profile_folder()),
        debugger_(*job.assembly, job.folder->debug_folder(), job.journal->events()),
        validation_(job, guard_, debugger_) {}

  Ending run() try {
    // Before the first step come an objective's reference, an initial or an interrupted evaluation,
    // and an initial save.
    const bool is_ready = compute_reference(job_);
    report_.restart_clock();
    agreed_ = job_.agree({.stop = !is_ready || !job_.worker->final_failure().empty(),
                          .tiers_due = job_.tiers_due(/*preempted=*/false, job_.saves_at_once)});
    if (is_ready) {
      evaluate_if_due();
    }
    save_if_due();
    while (!job_.has_ended() && !is_preempted_ && !agreed_.regroup) {
      take_step(progress_.step + 1);
    }
    job_.saves->wait_durable();
    job_.check_saves(job_.agree({.save_failed = job_.saves->poll_failed()}));
    if (!failure_.empty()) {
      throw JointFailure(job_.saves->has_checkpointer()
                             ? std::format("{}\nStep {} is saved; repeat the command to resume",
                                           failure_, progress_.step)
                             : failure_);
    }
    if (!job_.has_ended() && !is_preempted_) {
      return Ending::regroups;
    }
    report_.log_end();
    return job_.ending(is_preempted_);
  } catch (const std::exception& error) {
    regrouping_.leave_state(error, [&] { log_finished_steps(/*all=*/true, /*is_agreed=*/false); });
    throw;
  }

 private:
  void take_step(int64_t step) {
    profiler_.begin_step(step);
    if (!objective_manages([&] { stepper_.take_batch(); })) {
      log_finished_steps(/*all=*/true, /*is_agreed=*/true);
      agreed_ = {.stop = true};
      save_if_due();
      return;
    }

    debugger_.watch_training(step, job_.loss_scale(),
                             [&] { stepper_.queue_gradients(is_watched(step)); });

    // A save may keep reading the state until the update.
    report_.stall("wait for a save", [&] { job_.saves->wait_copied(); });
    {
      const TraceSpan span("update");
      LiveState::Change change(*job_.state, /*begins_now=*/stepper_.deciding_changes_state());
      stepper_.decide();
      regrouping_.confirm_update();
      change.begin();
      stepper_.apply();
    }
    progress_.step = step;
    progress_.evaluation_pending = job_.assembly->length().evaluates(step);
    job_.record->evaluation.clear();

    agreed_ = job_.agree({.stop = job_.stop->arrived(),
                          .save_failed = job_.saves->poll_failed(),
                          .regroup = regrouping_.is_wanted(),
                          .tiers_due = job_.tiers_due(/*preempted=*/false, take_save_request())});
    regrouping_.yield_to_save(agreed_);

    debugger_.report();
    log_finished_steps(/*all=*/needs_outcome_now(step), /*is_agreed=*/true);
    report_.log_summaries(step);
    job_.check_saves(agreed_);

    evaluate_if_due();
    save_if_due();
    if (!is_preempted_ && job_.state->is_snapshot_due(step)) {
      report_.stall("snapshot", [&] { job_.state->snapshot(); });
    }
    if (profiler_.end_step(step)) {
      report_.restart_clock();
    }
  }

  /// If not, the run is to save and then fail.
  bool objective_manages(const std::function<void()>& work) {
    try {
      work();
    } catch (const ObjectiveFailure& failure) {
      failure_ = failure.what();
    }
    return failure_.empty();
  }

  /// If not, the device continues with this step while the loop logs the one before.
  bool needs_outcome_now(int64_t step) const {
    return agreed_.stop || agreed_.save_failed || agreed_.tiers_due != 0 ||
           progress_.evaluation_pending || job_.state->is_snapshot_due(step) || is_watched(step) ||
           is_watched(step + 1);
  }

  void log_finished_steps(bool all, bool is_agreed) {
    while (stepper_.has_result(all)) {
      const StepResult result = stepper_.take_result();
      report_.log_step(result, is_agreed);
      guard_.accept(result, is_agreed);
    }
  }

  void evaluate_if_due() {
    progress_.evaluation_pending = progress_.evaluation_pending && job_.validation_set != nullptr;
    if (progress_.evaluation_pending) {
      // A stop may cut it short.
      objective_manages([&] { progress_.evaluation_pending = !validation_.run(); });
      report_.restart_clock();
      // The result may make this step the last, or the best.
      agreed_.tiers_due |= job_.agree({.tiers_due = job_.tiers_due(/*preempted=*/false)}).tiers_due;
    }
  }

  void save_if_due() {
    is_preempted_ = progress_.evaluation_pending || (agreed_.stop && !job_.has_ended());
    if (is_preempted_) {
      if (failure_.empty()) {
        report_.log_stop();
      }
      agreed_.tiers_due |= job_.agree({.tiers_due = job_.tiers_due(/*preempted=*/true)}).tiers_due;
    }
    if (agreed_.tiers_due != 0) {
      job_.save(agreed_.tiers_due, is_preempted_);
      report_.restart_clock();
    }
  }

  bool is_watched(int64_t step) const { return profiler_.watches(step) || debugger_.watches(step); }

  const Job& job_;
  Progress& progress_;
  Stepper stepper_;
  StepReport report_;
  StepGuard guard_;
  Regrouping regrouping_;
  Profiler profiler_;
  Debugger debugger_;
  Validation validation_;
  Agreement agreed_;
  /// The run stops at this step, before its end.
  bool is_preempted_ = false;
  /// Why the objective cannot go on; empty if it can.
  std::string failure_;
};

}  // namespace

Ending run_loop(const Job& job) {
  return Loop(job).run();
}

}  // namespace trainer
