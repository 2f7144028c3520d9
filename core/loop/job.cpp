#include "loop/job.h"

#include <format>

#include <trainer/api/trace.h>

#include "loop/divergence.h"
#include "mesh/mesh.h"
#include "plan/run_length.h"

namespace trainer {
namespace {

SaveMoment moment_of(const Job& job, bool preempted, bool requested) {
  return {.step = job.record->progress.step,
          .finished = job.has_ended(),
          .preempted = preempted,
          .requested = requested,
          .evaluation = job.record->evaluation};
}

}  // namespace

bool Job::has_ended() const {
  return assembly->length().has_ended(record->progress.step, record->evaluation);
}

double Job::loss_scale() const {
  return assembly->loss_scaling().resume(record->progress.scaler).loss_scale;
}

Agreement Job::agree(const Agreement& mine) const {
  const TraceSpan span("agree");
  return trainer::agree(assembly->mesh().hosts(), mine);
}

TierSet Job::tiers_due(bool preempted, bool requested) const {
  return saves->due(moment_of(*this, preempted, requested));
}

void Job::save(TierSet tiers, bool preempted) const {
  const TraceSpan span("save");
  saves->save(moment_of(*this, preempted, false), tiers, state->scalars(), stop->signalled_at(),
              furthest_return(record->progress, assembly->configuration()));
}

void Job::check_saves(const Agreement& agreed) const {
  if (agreed.save_failed) {
    throw JointFailure(saves->failure());
  }
}

Ending Job::ending(bool preempted) const {
  if (!preempted) {
    if (record->progress.updates == 0) {
      throw JointFailure("no step made an update: each had no target, or a non-finite gradient");
    }
    return assembly->length().reaches_target(record->evaluation) ? Ending::target
                                                                 : Ending::finished;
  }
  if (!worker->final_failure().empty()) {
    throw JointFailure(worker->final_failure());
  }
  if (!saves->has_checkpointer()) {
    throw JointFailure(
        std::format("stopped at step {}; checkpoint.name is none, so nothing was saved",
                    record->progress.step));
  }
  return Ending::preempted;
}

}  // namespace trainer
