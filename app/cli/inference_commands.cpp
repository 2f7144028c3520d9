// `eval`, `generate` and `chat`: the commands that run the model in a checkpoint.
#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>

#include "assembly/auto_options.h"
#include "assembly/example_defaults.h"
#include "cli/chat_console.h"
#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "config/setting_filter.h"
#include "generation/context.h"
#include "generation/conversation.h"
#include "generation/generation.h"
#include "generation/many_prompts.h"
#include "loop/evaluation.h"
#include "observe/console_report.h"
#include "restore/checkpoint_finder.h"
#include "restore/load_states.h"
#include "settings/former_values.h"
#include "settings/inherited_transforms.h"
#include "settings/objective_models.h"
#include "settings/tokenizer_source.h"
#include "state/same_everywhere.h"

namespace trainer {
namespace {

/// Lets another validation set raise the run's length, unless the run cut or dropped at that
/// length.
void leave_length_open(Settings& settings) {
  const Value overlong = value_in(settings, "data.overlong");
  for (Setting& setting : settings) {
    if (setting.key == "data.sequence_length" &&
        (overlong.empty() || overlong == Value("refuse"))) {
      setting.origin = origin_of_inherited_length;
    }
  }
}

bool names_tasks(const Settings& overrides) {
  return std::ranges::any_of(settings_under(overrides, {"eval.task"}),
                             [](const Setting& setting) { return setting.key.ends_with(".path"); });
}

/// Takes the checkpoint's model and data settings, but none of the machine that trained it.
Settings inference_settings(FoundCheckpoint& saved, const Settings& overrides, Purpose purpose,
                            CheckpointFinder& finder, Catalog& catalog) {
  Settings settings =
      without_tokenizer(settings_under(saved.settings(), {"run.seed", "model.", "data.", "eval."}));
  std::ranges::move(stored_transforms(saved.settings(), catalog), std::back_inserter(settings));
  std::erase_if(settings, [](const Setting& setting) {
    return setting.key.ends_with(".micro_batch_size") || setting.key == "data.skip_steps" ||
           setting.key.starts_with("data.rampup.") || setting.key.starts_with("data.explore.");
  });
  if (names_tasks(overrides)) {
    std::erase_if(settings, [](const Setting& setting) {
      return setting.key.starts_with("eval.task") || setting.key.starts_with("data.eval");
    });
    // A model that was new knows only the positions that it was trained on.
    if (setting_of(saved.settings(), "run.init_from") != nullptr) {
      leave_length_open(settings);
    }
  }
  // An override of the validation set replaces the run's, whichever option named that.
  if (!settings_under(overrides, {"data.eval"}).empty()) {
    std::erase_if(settings,
                  [](const Setting& setting) { return setting.key.starts_with("data.eval"); });
    leave_length_open(settings);
  } else {
    add_former_values(settings, "data", Kind::data, catalog);
  }
  if (setting_of(overrides, "data.sequence_length") != nullptr) {
    std::erase_if(settings,
                  [](const Setting& setting) { return setting.key == "data.fill_length"; });
  }
  if (purpose == Purpose::evaluation &&
      !disagree_on("objective.name", overrides, saved.settings())) {
    settings = settings + settings_under(saved.settings(), {"objective."});
  }
  if (const std::string packing = saved.packing_of_base(); !packing.empty()) {
    settings.push_back(
        {.key = "precision.frozen_dtype", .value = packing, .origin = origin_of_frozen_dtype});
  }
  settings.insert(settings.end(), overrides.begin(), overrides.end());
  inherit_tokenizer(settings_with_own_tokenizer(saved), settings);
  resolve_tokenizer_name(settings, finder);
  resolve_objective_models(settings, finder, ModelHub::Need::weights, nullptr);
  if (purpose == Purpose::generation || names_tasks(overrides)) {
    require_told_tokenizer(settings);  // Evaluation may be on token files, which need none.
  }
  std::erase_if(settings, [](const Setting& setting) {
    return setting.key.starts_with("checkpoint.") && setting.key != "checkpoint.read_once";
  });
  settings.push_back(parse_override("checkpoint.name", "none"));
  return settings;
}

/// Another number of heads, say, would fit the stored arrays and compute nonsense.
void refuse_other_form(FoundCheckpoint& saved, const Configuration& configuration) {
  for (const OptionChange& change : configuration.changes_since(saved.settings())) {
    // Another program's checkpoint may tell only a part of its model.
    const bool is_untold = change.before.empty() && change.key.starts_with("model.");
    // Loading refuses an added transform that has state.
    const bool is_added = change.before.empty() && change.key.starts_with("transform.");
    const bool is_for_training = change.key.starts_with("optimizer.") ||
                                 change.key.starts_with("precision.") ||
                                 change.key.starts_with("objective.");
    if (change.rule == OnResume::fixed && !is_untold && !is_added && !is_for_training) {
      throw Refusal(std::format("{} is fixed by the checkpoint in {}; leave that option out",
                                change.key, saved.path().string()));
    }
  }
}

/// The model in a checkpoint, ready to run.
struct LoadedModel {
  LoadedModel(const Invocation& invocation, const std::string& checkpoint, Purpose purpose) try
      : finder(*invocation.catalog, invocation.line.overrides),
        saved(finder.open(checkpoint)),
        configuration(inference_settings(saved, invocation.line.overrides, purpose, finder,
                                         *invocation.catalog),
                      *invocation.catalog),
        assembly(configuration, purpose, invocation.worker->world()) {
    const OptionUse use =
        purpose == Purpose::generation ? OptionUse::generating : OptionUse::evaluating;
    check_overrides(use, invocation, saved.settings());
    const Options& log = configuration.core("log");
    invocation.logging->show_from(log.was_set("level") ? log.string("level") : "warning");
    const Options& model = *configuration.component(Kind::model).options;
    for (const Option* option : model.declared()) {
      if (!option->affects(use, true) &&
          setting_of(invocation.line.overrides, "model." + option->name()) != nullptr) {
        model.warn_of_no_effect(option->name(), "outside of training");
      }
    }
    if (purpose == Purpose::generation &&
        setting_of(invocation.line.overrides, "data.sequence_length") == nullptr) {
      trained_length = use_whole_context(assembly, saved.settings());
    }
    require_same_options(assembly.world(), configuration);
    if (purpose == Purpose::evaluation) {
      const int64_t longest = tasks.emplace(assembly).longest();
      assembly.fit_to_data({.demo_folder = invocation.demo_folder(),
                            .is_model_trained = true,
                            .longest_question = longest},
                           /*trains=*/false);
      tasks->cut_to_length();
      objective = ObjectiveRunner::create(assembly,
                                          {invocation.catalog, settings_to_run(*invocation.catalog),
                                           saved.stored().scalars(), saved.settings()});
    }
    assembly.declare(saved.settings());
    require_same_options(assembly.world(), configuration);
    refuse_other_form(saved, configuration);
    assembly.allocate();
    load_states(assembly, saved, {"model", "transforms", "run"}, true,
                "it holds another model than the one that these options describe");
    assembly.start(saved.step(), true);
    if (objective) {
      objective->start();
    }
  } catch (const Damage& damage) {
    throw Damage(std::format(
        "{}\n`trainer ckpt ls RUN` lists a run's other checkpoints; name one as RUN@STEP",
        damage.what()));
  }

  CheckpointFinder finder;
  FoundCheckpoint saved;
  Configuration configuration;
  Assembly assembly;
  std::unique_ptr<ObjectiveRunner> objective;
  std::optional<Tasks> tasks;
  /// See `use_whole_context`.
  std::optional<int64_t> trained_length;
};

Fields fields_of_text(const LoadedModel& model, const std::string& text,
                      const std::vector<int64_t>& ids, const char* stop) {
  return {{"step", model.saved.step()},
          {"text", text},
          {"ids", Value::List(ids.begin(), ids.end())},
          {"stop", stop}};
}

/// Prints what `produce` writes as it comes, or with `--json` one line at its end.
Generated print_generated(const LoadedModel& model, const CommandLine& line,
                          const std::function<Generated(const TextSink&)>& produce) {
  if (!line.json) {
    return produce(print);
  }
  std::string text;
  Generated generated = produce([&text](std::string_view more) { text += more; });
  text.pop_back();  // The closing newline is no part of the text.
  const char* unfinished = generated.was_interrupted ? "interrupt" : "length";
  Fields fields =
      fields_of_text(model, text, generated.ids, generated.has_ended ? "end" : unfinished);
  if (line.command == chat_command) {
    fields.emplace_back("prompt_tokens", generated.prompt_tokens);
    fields.emplace_back("cached_tokens", generated.cached_tokens);
  }
  print(to_json(fields) + '\n');
  return generated;
}

void generate_from_file(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  const std::vector<FilePrompt> prompts = read_prompts(line.sampling.prompts_file);
  const LoadedModel model(invocation, line.operand, Purpose::generation);
  const Stopwatch stopwatch;
  size_t tokens = 0;
  generate_many(model.assembly, line.sampling, prompts,
                [&](const std::string& text, const GeneratedTokens& generated) {
                  tokens += generated.tokens.size();
                  print(line.json
                            ? to_json(fields_of_text(model, text, generated.tokens,
                                                     generated.has_ended ? "end" : "length")) +
                                  '\n'
                            : text + "\n──\n");
                });
  log::info(std::format("{} tokens for {} prompts took {:.3f} s", tokens, prompts.size(),
                        stopwatch.seconds()));
}

/// A validation set that is split off the training files moves when they or the options change.
void check_validation_set(const LoadedModel& model, const Dataset& validation_set,
                          const Settings& overrides) {
  const bool is_named = !settings_under(overrides, {"data.eval_set."}).empty() ||
                        std::ranges::count(overrides, "data.eval", &Setting::key) > 0;
  if (is_named ||
      validation_set.fingerprint() == model.saved.text_at({"data", "evaluation_fingerprint"})) {
    return;
  }
  Configuration& configuration = model.assembly.configuration();
  const Options& data = *configuration.component(Kind::data).options;
  if (configuration.core("data").is("name", "files") && !data.has("eval") &&
      data.tables("eval_set").empty() && !model.saved.text_at({"data", "fingerprint"}).empty()) {
    throw Refusal(
        "the training data or its options have changed since this checkpoint, so the run may have "
        "trained on what is now the validation set; undo the change, or name the validation set "
        "with --data.eval=PATH");
  }
  log::warning(
      "this is not the run's own validation set, and the run may have trained on some of it");
}

Event evaluate_checkpoint(const Invocation& invocation, const std::string& checkpoint) {
  const LoadedModel model(invocation, checkpoint, Purpose::evaluation);
  const Assembly& assembly = model.assembly;
  const auto evaluate_on = [&](const Dataset* validation_set) {
    return evaluate(assembly, model.objective.get(), validation_set, &model.tasks.value(),
                    model.saved.step(), [] { return false; })
        .value();
  };
  if (const Settings& overrides = invocation.line.overrides;
      names_tasks(overrides) && settings_under(overrides, {"data.eval"}).empty()) {
    return evaluate_on(nullptr);
  }
  DataSetup setup = assembly.data_setup(invocation.demo_folder());
  setup.is_model_trained = true;
  const auto validation_set = assembly.data().open_evaluation(setup);
  if (!validation_set) {
    throw Refusal("this run has no validation set; name one with --data.eval=PATH");
  }
  require_same_files(assembly.world(), "evaluation data",
                     "the fingerprint " + validation_set->fingerprint());
  check_validation_set(model, *validation_set, invocation.line.overrides);
  return evaluate_on(validation_set.get());
}

/// A step that is in several tiers counts once.
std::vector<std::string> checkpoints_of_run(const Invocation& invocation) {
  const std::string& run = invocation.line.operand;
  CheckpointFinder finder(*invocation.catalog, invocation.line.overrides);
  if (std::error_code ignored;
      run.find('@') != std::string::npos && !std::filesystem::exists(run, ignored)) {
    throw Refusal(std::format("{} names one checkpoint; --all takes the folder of a run", run));
  }
  std::vector<StoredCheckpoint> stored = finder.list_own(run);
  stored.erase(std::ranges::unique(stored, {}, &StoredCheckpoint::step).begin(), stored.end());
  std::vector<std::string> names(stored.size());
  std::ranges::transform(stored, names.begin(), [&](const StoredCheckpoint& checkpoint) {
    // After a model's name on a hub, @ would begin a revision.
    return std::filesystem::exists(run) ? std::format("{}@{}", run, checkpoint.step)
                                        : checkpoint.path.string();
  });
  if (names.empty()) {
    throw Refusal(std::format("{} holds no checkpoint; --all takes the folder of a run", run));
  }
  require_same_files(invocation.worker->world(), "checkpoints", sdk::join(names, ", "));
  return names;
}

}  // namespace

ExitCode eval_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  std::vector<Fields> results;
  std::vector<std::string> damaged;
  bool are_finite = true;
  for (const std::string& checkpoint :
       line.all ? checkpoints_of_run(invocation) : std::vector{line.operand}) {
    std::optional<Event> evaluated;
    try {
      evaluated = evaluate_checkpoint(invocation, checkpoint);
    } catch (const Damage& damage) {
      // Another worker may not have met the error, and would continue with this checkpoint.
      if (!line.all || invocation.worker->world().workers() > 1) {
        throw;
      }
      log::warning(damage.what());
      damaged.push_back(checkpoint);
      continue;
    }
    const Event& event = *evaluated;
    results.push_back(event.fields());
    are_finite = are_finite && (event["loss"].empty() || std::isfinite(event["loss"].real()));
    if (!line.json) {
      print(describe_evaluation(event) + '\n');
    }
  }
  if (line.json) {
    line.all ? print_records(results, true) : print(to_json(results.front()) + '\n');
  }
  if (!damaged.empty()) {
    throw Damage("these are damaged, and were left out: " + sdk::join(damaged, ", "));
  }
  if (!are_finite) {
    throw Error("the evaluation loss is not finite");
  }
  return ExitCode::done;
}

ExitCode generate_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  if (!line.sampling.prompts_file.empty()) {
    generate_from_file(invocation);
    return ExitCode::done;
  }
  if (!line.sampling.chat && !settings_under(line.overrides, {"data.chat."}).empty()) {
    throw Refusal("the options under data.chat have no effect without --chat");
  }
  const LoadedModel model(invocation, line.operand, Purpose::generation);
  const Generated generated = print_generated(model, line, [&](const TextSink& write) {
    return generate(model.assembly, line.sampling, write, model.trained_length);
  });
  if (generated.ids.size() > 1) {
    log::info(std::format("the first token took {:.3f} s, and {} more took {:.3f} s",
                          generated.prompt_seconds, generated.ids.size() - 1,
                          generated.later_seconds));
  }
  return ExitCode::done;
}

ExitCode chat_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  refuse_as_idle(settings_under(line.overrides, {"mesh."}));
  const LoadedModel model(invocation, line.operand, Purpose::generation);
  Conversation conversation(model.assembly, line.sampling, model.trained_length);
  hold_chat(conversation, [&](const std::string& message, const auto& is_interrupted) {
    return print_generated(model, line, [&](const TextSink& write) {
      return conversation.answer(message, write, is_interrupted);
    });
  });
  return ExitCode::done;
}

}  // namespace trainer
