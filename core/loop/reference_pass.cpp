#include "loop/reference_pass.h"

#include "loop/evaluation.h"
#include "plan/batch_plan.h"

namespace trainer {

bool compute_reference(const Job& job) {
  if (job.objective == nullptr || !job.objective->keeps_reference()) {
    return true;
  }
  const Assembly& assembly = *job.assembly;
  const Progress& progress = job.record->progress;
  const BatchPlan plan = assembly.steps_after(progress);
  const int64_t steps = job.has_ended() ? 0 : assembly.length().last_step() - progress.step;
  const std::vector<RecordRange> evaluated =
      job.validation_set != nullptr && (steps > 0 || progress.evaluation_pending)
          ? batches_to_evaluate(assembly, *job.validation_set)
          : std::vector<RecordRange>();
  const auto range_at = [&](int64_t index) {
    const int64_t step = progress.step + 1 + index;
    return index < steps
               ? RecordRange{job.training, plan.first_sequence_of(step), plan.sizes().of(step)}
               : evaluated[index - steps];
  };
  return job.objective->score_ahead(steps + std::ssize(evaluated), range_at,
                                    job.folder->reference_file(),
                                    progress.step == progress.first_step,
                                    [&] { return job.agree({.stop = job.stop->arrived()}).stop; });
}

}  // namespace trainer
