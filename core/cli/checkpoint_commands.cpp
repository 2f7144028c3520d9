// `eval`, `generate` and `ckpt ls`: the commands that start from a checkpoint, and write nothing.
#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "loop/checkpoint_finder.h"
#include "loop/evaluation.h"
#include "loop/generation.h"
#include "loop/run_folder.h"
#include "loop/same_everywhere.h"
#include "loop/setting_filter.h"
#include "observe/console_report.h"

namespace trainer {
namespace {

/// What the checkpoint says of the model and the data, and nothing of the machine that trained it.
Settings inference_settings(const SavedRun& saved, const Settings& overrides) {
  Settings settings =
      settings_under(saved.settings(), {"run.seed", "model.", "data.", "eval.", "transform."});
  std::erase_if(settings,
                [](const Setting& setting) { return setting.key.ends_with(".micro_batch_size"); });
  // Naming held-out data in one way replaces what the run held out in the other.
  if (!settings_under(overrides, {"data.eval"}).empty()) {
    std::erase_if(settings,
                  [](const Setting& setting) { return setting.key.starts_with("data.eval"); });
  }
  settings.insert(settings.end(), overrides.begin(), overrides.end());
  std::erase_if(settings,
                [](const Setting& setting) { return setting.key.starts_with("checkpoint."); });
  settings.push_back(parse_override("checkpoint.name", "none"));
  return settings;
}

/// Other heads, say, would fit the stored arrays and compute nonsense.
void refuse_other_form(const SavedRun& saved, const Configuration& configuration) {
  for (const OptionChange& change : configuration.changes_since(saved.settings())) {
    if (change.rule == OnResume::fixed && !change.key.starts_with("optimizer.")) {
      throw Refusal(std::format("{} is fixed by the checkpoint in {}; leave that option out",
                                change.key, saved.path().string()));
    }
  }
}

/// The model in a checkpoint, ready to run.
struct LoadedModel {
  /// The command takes the overrides under `own_overrides`, beside those that running a model does.
  LoadedModel(const Invocation& invocation, std::vector<std::string> own_overrides) try
      : finder(*invocation.catalog, invocation.line.overrides),
        saved(finder.open(invocation.line.operand)),
        configuration(inference_settings(saved, invocation.line.overrides), *invocation.catalog),
        assembly(configuration, Purpose::inference, invocation.worker->world()) {
    own_overrides.insert(own_overrides.end(), {"run.threads", "backend.", "model.", "precision.",
                                               "checkpoint.", "log.level", "transform.", "mesh."});
    refuse_overrides_outside(own_overrides, invocation.line);
    const Options& log = configuration.core("log");
    invocation.logging->show_from(log.was_set("level") ? log.string("level") : "warning");
    require_same_files(
        assembly.world(), "checkpoint",
        std::format("step {} of the run {}", saved.record().progress.step, saved.record().id));
    require_same_options(assembly.world(), configuration);
    assembly.declare(saved.settings());
    require_same_options(assembly.world(), configuration);
    refuse_other_form(saved, configuration);
    assembly.allocate();
    assembly.restore(saved);
    assembly.start(saved.record().progress.step, true);
  } catch (const Damage& damage) {
    throw Damage(std::format(
        "{}\n`trainer ckpt ls RUN` lists a run's other checkpoints; name one as RUN@STEP",
        damage.what()));
  }

  CheckpointFinder finder;
  SavedRun saved;
  Configuration configuration;
  Assembly assembly;
};

}  // namespace

ExitCode eval_command(const Invocation& invocation) {
  refuse_overrides_under(
      {"eval.every", "data.batch_size", "data.micro_batch_size", "data.seed", "data.shuffle"},
      invocation.line);
  const LoadedModel model(invocation, {"data.", "eval."});
  const Assembly& assembly = model.assembly;
  const auto held_out =
      assembly.data().open_evaluation(assembly.data_setup(invocation.demo_folder));
  if (!held_out) {
    throw Refusal("this run holds out no data; name some with --data.eval=PATH");
  }
  require_same_files(assembly.world(), "evaluation data",
                     "the fingerprint " + held_out->fingerprint());
  if (held_out->fingerprint() != model.saved.record().evaluation_fingerprint &&
      std::ranges::count(invocation.line.overrides, "data.eval", &Setting::key) == 0) {
    log::warning("this is not the data that the run held out, and may be some that it trained on");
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
  const LoadedModel model(invocation, {"data.sequence_length", "data.tokenizer"});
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
  const std::string& run = invocation.line.operand;
  std::vector<Fields> records;
  for (const StoredCheckpoint& stored : finder.list(run)) {
    records.push_back(
        {{"step", stored.step}, {"tier", stored.tier}, {"path", stored.path.string()}});
  }
  if (records.empty()) {
    if (!exists(RunFolder::identity_file(run))) {
      throw Refusal(std::format("{} holds no run; name the folder that run.dir named", run));
    }
    log::warning(std::format("the run in {} has no checkpoint", run));
  }
  print_records(records, invocation.line.json);
  return ExitCode::done;
}

}  // namespace trainer
