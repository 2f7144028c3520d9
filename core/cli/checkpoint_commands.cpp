// `eval`, `generate` and `ckpt ls`: the commands that start from a checkpoint, and write nothing.
#include <algorithm>
#include <cmath>

#include <trainer/api/error.h>

#include "cli/checkpoint_finder.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "loop/evaluation.h"
#include "loop/generation.h"
#include "observe/console_report.h"

namespace trainer {
namespace {

/// What the checkpoint says of the model and the data, and nothing of the machine that trained it.
Settings inference_settings(const SavedRun& saved, const Settings& overrides) {
  Settings settings =
      settings_under(saved.settings(), {"run.seed", "model.", "data.", "eval.", "transform."});
  std::erase_if(settings,
                [](const Setting& setting) { return setting.key.ends_with(".micro_batch_size"); });
  settings.insert(settings.end(), overrides.begin(), overrides.end());
  std::erase_if(settings,
                [](const Setting& setting) { return setting.key.starts_with("checkpoint."); });
  settings.push_back(parse_override("checkpoint.name", "none"));
  return settings;
}

/// The model in a checkpoint, ready to run.
struct LoadedModel {
  explicit LoadedModel(const Invocation& invocation)
      : finder(*invocation.catalog, invocation.line.overrides),
        saved(finder.open(invocation.line.operand)),
        configuration(inference_settings(saved, invocation.line.overrides), *invocation.catalog),
        assembly(configuration, Purpose::inference) {
    refuse_overrides_outside({"run.threads", "backend.", "model.", "data.", "precision.",
                              "checkpoint.", "eval.", "log.level", "transform."},
                             invocation.line);
    const Options& log = configuration.core("log");
    invocation.logging->show_from(log.was_set("level") ? log.string("level") : "warning");
    assembly.declare(saved.settings());
    assembly.allocate();
    assembly.restore(saved);
  }

  CheckpointFinder finder;
  SavedRun saved;
  Configuration configuration;
  Assembly assembly;
};

}  // namespace

ExitCode eval_command(const Invocation& invocation) {
  const LoadedModel model(invocation);
  const Assembly& assembly = model.assembly;
  const auto held_out =
      assembly.data().open_evaluation(assembly.data_setup(invocation.demo_folder));
  if (!held_out) {
    throw Refusal("this run holds out no data; name some with --data.eval=PATH");
  }
  const Event event = evaluate(assembly, *held_out, model.saved.record().progress.step, [] {
                        return false;
                      }).value();
  print((invocation.line.json ? to_json(event.fields()) : describe_evaluation(event)) + '\n');
  if (!std::isfinite(event["loss"].real())) {
    throw Error("the evaluation loss is not finite");
  }
  return ExitCode::done;
}

ExitCode generate_command(const Invocation& invocation) {
  const LoadedModel model(invocation);
  if (invocation.line.json) {
    std::string text;
    generate(model.assembly, invocation.line.sampling,
             [&](std::string_view more) { text += more; });
    print(to_json({{"step", model.saved.record().progress.step}, {"text", text}}));
  } else {
    generate(model.assembly, invocation.line.sampling, print);
  }
  print("\n");
  return ExitCode::done;
}

ExitCode list_checkpoints_command(const Invocation& invocation) {
  refuse_overrides_outside({"checkpoint."}, invocation.line);
  CheckpointFinder finder(*invocation.catalog, invocation.line.overrides);
  std::vector<Fields> records;
  for (const StoredCheckpoint& stored : finder.list(invocation.line.operand)) {
    records.push_back(
        {{"step", stored.step}, {"tier", stored.tier}, {"path", stored.path.string()}});
  }
  print_records(records, invocation.line.json);
  return ExitCode::done;
}

}  // namespace trainer
