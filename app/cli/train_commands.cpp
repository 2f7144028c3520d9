// `train` and `config`: the commands that start from a configuration file.
#include <csignal>
#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "generation/generation.h"
#include "plan/memory_plan.h"
#include "plan/run_length.h"
#include "restore/option_changes.h"
#include "run/training.h"
#include "settings/hub_names.h"
#include "settings/kept_options.h"
#include "settings/recovery_options.h"
#include "state/run_folder.h"
#include "state/same_everywhere.h"
#include "world/explain.h"

namespace trainer {
namespace {

std::string as_json(const std::string& toml) {
  Fields fields;
  for (const Setting& setting : parse_settings(toml, "the resolved configuration", {})) {
    fields.emplace_back(setting.key, setting.value);
  }
  return to_nested_json(fields) + '\n';
}

/// Whether the data is only the demo's, which is this program's manual and headers.
bool has_no_data(Configuration& configuration) {
  const Options& data = *configuration.component(Kind::data).options;
  return configuration.core("data").is("name", "files") && !data.has("train") &&
         data.tables("mix").empty();
}

/// A refusal may be about two options, and name the origin of only one.
[[noreturn]] void refuse_with_kept_options(const Refusal& refusal, const Settings& settings) {
  std::string message = refusal.what();
  const std::string said = message;
  for (const Setting& setting : settings) {
    const std::string name = setting.key.substr(setting.key.rfind('.') + 1);
    if (is_kept(setting.origin) && said.find(setting.origin) == std::string::npos &&
        (said.find(setting.key) != std::string::npos ||
         said.find(' ' + name + " is set") != std::string::npos)) {
      message += std::format("\n{} is {}", setting.key, setting.origin);
    }
  }
  throw Refusal(message);
}

/// Trains with the workers that there are now. Returns nothing if they must regroup.
std::optional<ExitCode> train_once(const Invocation& invocation, const Settings& settings,
                                   ElasticState& elastic_state) {
  Configuration configuration(settings, *invocation.catalog);
  World& world = invocation.worker->world();
  require_same_options(world, configuration);
  Assembly assembly(configuration, Purpose::training, world);
  // Other levels show once the run begins, so that a refusal is not buried in notes of the set-up.
  if (configuration.core("log").is("level", "debug")) {
    invocation.logging->show_from("debug");
  }
  const bool is_demo = has_no_data(configuration) && invocation.line.operand.empty();
  if (has_no_data(configuration) && !is_demo) {
    log::warning("data.train is not set, so the text is this program's manual and headers");
  }
  settle_training_options(invocation.line, configuration);
  if (const Options& run = configuration.core("run");
      has_no_data(configuration) && run.has("init_from") &&
      !exists(RunFolder::identity_file(run.string("dir")))) {
    run.refuse("init_from",
               "there is no data to train it on but this program's manual; set data.train");
  }
  require_launcher(configuration.core("elastic"), world.is_elastic());
  if (configuration.core("data").is("micro_batch_size", "explore")) {
    explore_micro_batches(invocation, assembly);
    return ExitCode::done;
  }
  const Ending ending = train(assembly, surroundings_of(invocation), *invocation.worker,
                              *invocation.logging, elastic_state);
  if (ending == Ending::regroups) {
    return std::nullopt;
  }
  if (!is_final(ending)) {
    return ending == Ending::preempted ? ExitCode::preempted : ExitCode::failed;
  }
  if (is_demo) {
    log::info("a sample of what the model has learned from this program's manual:");
    generate(assembly,
             {.prompt = "The ", .tokens = 300, .ignore_end = true, .seed = assembly.seed()}, print);
  }
  return ExitCode::done;
}

ExitCode train_with(const Invocation& invocation, const Settings& settings) {
  Worker& worker = *invocation.worker;
  ElasticState elastic_state;
  elastic_state.config_file = starting_file(invocation.line);
  if (!worker.role().is_elastic()) {
    return train_once(invocation, settings, elastic_state).value();
  }
  Configuration configuration(settings, *invocation.catalog);
  const int replica_size = replica_size_of(configuration, worker.role().workers);
  while (true) {
    elastic_state.formation =
        worker.join(replica_size, !elastic_state.snapshots.steps().empty(),
                    [&] { return elastic_state.stop && elastic_state.stop->arrived(); });
    elastic_state.since_formed.restart();
    invocation.logging->set_quiet(elastic_state.formation.has_begun);
    leave_output_to_another(!worker.leads());
    try {
      if (const std::optional<ExitCode> code = train_once(invocation, settings, elastic_state);
          code && worker.conclude(*code)) {
        return *code;
      }
    } catch (const std::exception& error) {
      if (!worker.survives(explain(error), dynamic_cast<const Refusal*>(&error) != nullptr)) {
        throw;
      }
    }
  }
}

}  // namespace

ExitCode train_command(const Invocation& invocation) {
  // A closed pipe should fail one write, and not kill the run.
  (void)std::signal(SIGPIPE, SIG_IGN);

  const Settings settings = training_settings(invocation);
  try {
    return train_with(invocation, settings);
  } catch (const Refusal& refusal) {
    refuse_with_kept_options(refusal, settings);
  }
}

ExitCode config_command(const Invocation& invocation) {
  Configuration configuration(training_settings(invocation), *invocation.catalog);
  Assembly assembly(configuration, Purpose::training, solo_world());
  settle_training_options(invocation.line, configuration);
  const LaunchFlags& flags = invocation.line.launch;
  Options& data = configuration.core("data");
  const bool explores = data.is("micro_batch_size", "explore");
  assembly.rehearse(flags.workers.value_or(1) * flags.nodes.value_or(1), flags.workers.value_or(1));
  try {
    assembly.memory_plan().check(/*is_lenient=*/true);
  } catch (const Refusal& refusal) {
    log::warning(std::format("on this machine, {}", refusal.what()));
  }
  if (explores) {
    data.set("micro_batch_size", "explore", data.origin("micro_batch_size"));
  }
  const BatchSizes checked(data);
  // In other cases only the data or a checkpoint could tell the length of the run and its schedule.
  if (const Options& run = configuration.core("run");
      !RunLength::counts_epochs(configuration) && !run.has("tokens") &&
      (!run.has("init_from") || (run.has("steps") && !run.has("more_steps")))) {
    assembly.plan_steps({}, nullptr);
  }
  const std::string toml = configuration.to_toml();
  print(invocation.line.json ? as_json(toml) : toml);
  return ExitCode::done;
}

}  // namespace trainer
