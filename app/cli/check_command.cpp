// `check`: all that `train` does before its first step, and nothing that writes.
#include <algorithm>
#include <cmath>
#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "cli/commands.h"
#include "cli/findings.h"
#include "cli/output.h"
#include "cli/shown_sequence.h"
#include "loop/evaluation.h"
#include "loop/stepper.h"
#include "observe/text.h"
#include "plan/batch_plan.h"
#include "plan/local_batch.h"
#include "plan/memory_plan.h"
#include "plan/run_length.h"
#include "run/set_up.h"
#include "settings/recovery_options.h"
#include "state/same_everywhere.h"
#include "update/updater.h"

namespace trainer {
namespace {

void describe_run(const Assembly& assembly, const SetUp& set_up, Findings& findings) {
  const int64_t parameters = assembly.network().parameter_count();
  findings.add(std::format("model: {} parameters", parameters), {{"parameters", parameters}});
  for (const std::string& line : assembly.describe_treatments()) {
    findings.add(line);
  }
  findings.add(assembly.memory_plan().describe(), assembly.memory_plan().fields());
  findings.add("training data: " + set_up.training->summary());
  if (set_up.validation_set) {
    findings.add("validation data: " + set_up.validation_set->summary());
  }
  if (!set_up.tasks.empty()) {
    findings.add(set_up.tasks.summary());
  }
  const int64_t step = set_up.record.progress.step;
  const int64_t last_step = assembly.length().last_step();
  findings.add(std::format("the run in {} is at step {} of {}", set_up.folder.path().string(), step,
                           last_step),
               {{"step", step}, {"last_step", last_step}});
  if (set_up.origin) {
    findings.add("its state comes from " + (*set_up.origin)["path"].string(),
                 {{"restored_from", (*set_up.origin)["path"]}});
  }
  for (const std::string& change : set_up.changes.lines) {
    findings.add(change);
  }
}

/// Reading the batch checks each sequence against the model.
void read_batch(const Assembly& assembly, const SetUp& set_up, Findings& findings) {
  const int64_t step = set_up.record.progress.step + 1;
  const BatchPlan plan = assembly.steps_after(set_up.record.progress);
  const int64_t count = plan.sizes().of(step);
  if (assembly.objective_needs().records == RecordKind::sequences) {
    const LocalBatch local_batch =
        assembly.reader_of(*set_up.training, count).read(plan.first_sequence_of(step), count, step);
    findings.add(
        std::format("the next batch has {} sequences, {} tokens and {} targets", count,
                    local_batch.tokens, local_batch.targets),
        {{"rows", count}, {"tokens", local_batch.tokens}, {"targets", local_batch.targets}});
  } else {
    findings.add(std::format("the next batch has {} records", count), {{"rows", count}});
  }
  findings.add(ShownSequence(assembly, *set_up.training, plan.first_sequence_of(step))
                   .describe(assembly.data().tokenizer()) +
               "\n──");
}

void take_step(Assembly& assembly, const SetUp& set_up, Findings& findings) {
  Progress progress = set_up.record.progress;
  // A warm-up begins at a learning rate of 0, which would try out nothing.
  progress.updates += assembly.updater().schedule(progress.updates).front() == 0 ? 1 : 0;
  const double rate = assembly.updater().schedule(progress.updates).front();
  Stepper stepper(assembly, *set_up.training, progress, set_up.objective.get());
  const StepResult result = stepper.take_whole_step();
  const double loss = result.verdict.loss_sum / result.weight;
  if (result.targets > 0 && !std::isfinite(loss)) {
    throw Error(std::format("the loss of step {} is not finite", result.step));
  }
  if (!result.non_finite_gradient.empty() &&
      !assembly.loss_scaling().can_fall_from(result.verdict.loss_scale)) {
    throw Error(std::format("the gradient of {} is not finite", result.non_finite_gradient));
  }
  findings.add(
      std::format("one step at the learning rate {:.3g}: loss {:.4f}, gradient norm {:.4g}", rate,
                  loss, result.verdict.gradient_norm),
      {{"loss", loss}, {"grad_norm", result.verdict.gradient_norm}});
  if (!set_up.validation_set) {
    return;
  }
  assembly.configuration().core("eval").set("batches", 1, "check --one-step");
  const double eval_loss = evaluate(assembly, set_up.objective.get(), set_up.validation_set.get(),
                                    nullptr, result.step, [] { return false; })
                               .value()["loss"]
                               .real();
  if (!std::isfinite(eval_loss)) {
    throw Error("the validation loss after one step is not finite");
  }
  findings.add(std::format("one evaluation batch: loss {:.4f}", eval_loss),
               {{"eval_loss", eval_loss}});
}

}  // namespace

ExitCode check_command(const Invocation& invocation) {
  const Worker& worker = *invocation.worker;
  Configuration configuration(training_settings(invocation), *invocation.catalog);
  require_same_options(worker.world(), configuration);
  // This outlives the checkpointer, whose lock may lie in the run's folder.
  std::optional<sdk::NewFolders> run_folder;
  Assembly assembly(configuration, Purpose::training, worker.world());
  settle_training_options(invocation.line, configuration);
  if (worker.world().rank() == 0) {
    run_folder.emplace(configuration.core("run").string("dir"));
  }
  require_launcher(configuration.core("elastic"), worker.role().has_launcher());
  ElasticState elastic_state;
  elastic_state.only_checks = true;
  const SetUp set_up(assembly, surroundings_of(invocation), worker, elastic_state);
  replica_size_of(configuration, worker.role().workers);

  Findings findings;
  describe_run(assembly, set_up, findings);
  read_batch(assembly, set_up, findings);
  if (invocation.line.check.one_step) {
    take_step(assembly, set_up, findings);
  }
  findings.add("the check has passed, and nothing was written");
  print(invocation.line.json ? to_json(findings.fields) + '\n' : printable(findings.text));
  return ExitCode::done;
}

}  // namespace trainer
