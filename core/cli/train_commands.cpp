// `train` and `config`: the commands that start from a configuration file.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "loop/generation.h"
#include "loop/run_folder.h"
#include "loop/same_everywhere.h"
#include "loop/training.h"
#include "restore/init_from.h"

namespace trainer {
namespace {

/// People also give a text or a run's folder in its place.
Settings read_configuration(const std::filesystem::path& file) {
  try {
    return read_settings(file);
  } catch (const Refusal& refusal) {
    std::error_code ignored;
    if (exists(RunFolder::identity_file(file), ignored)) {
      throw Refusal(std::format("{} is the folder of a run; to go on with it, give {}",
                                file.string(), RunFolder::config_file(file).string()));
    }
    if (file.extension() != ".toml" && is_regular_file(file, ignored)) {
      throw Refusal(std::format("{}\nTo train on this file's text, give it as --data.train={}",
                                refusal.what(), file.string()));
    }
    throw;
  }
}

std::string as_json(const std::string& toml) {
  Fields fields;
  for (const Setting& setting : parse_settings(toml, "the resolved configuration", {})) {
    fields.emplace_back(setting.key, setting.value);
  }
  return to_nested_json(fields) + '\n';
}

bool is_demo(const CommandLine& line) {
  return line.operand.empty() && std::ranges::none_of(line.overrides, [](const Setting& setting) {
           return setting.key == "data.train" || setting.key == "data.name";
         });
}

}  // namespace

Settings settings_of(const CommandLine& line) {
  Settings settings = line.operand.empty() ? Settings() : read_configuration(line.operand);
  // A run's own file names the folder as it was, which may since have been moved or copied.
  if (!line.operand.empty()) {
    const std::filesystem::path file = std::filesystem::absolute(line.operand).lexically_normal();
    const std::filesystem::path folder = file.parent_path();
    if (file == RunFolder::config_file(folder) && exists(RunFolder::identity_file(folder))) {
      // The replicas are as many as this start's workers allow.
      std::erase_if(settings, [](const Setting& setting) { return setting.key == "mesh.data"; });
      settings.push_back({.key = "run.dir", .value = folder.string(), .origin = file.string()});
    }
  }
  settings.insert(settings.end(), line.overrides.begin(), line.overrides.end());
  return settings;
}

Settings training_settings(const Invocation& invocation) {
  return with_inherited_model(settings_of(invocation.line), invocation.line.operand,
                              *invocation.catalog);
}

ExitCode train_command(const Invocation& invocation) {
  // A closed pipe or a limit on file sizes is to fail one write, and not kill the run.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);

  Configuration configuration(training_settings(invocation), *invocation.catalog);
  World& world = invocation.worker->world();
  require_same_options(world, configuration);
  Assembly assembly(configuration, Purpose::training, world);
  // Other levels show once the run begins, so that a refusal is not buried in notes of the set-up.
  if (configuration.core("log").is("level", "debug")) {
    invocation.logging->show_from("debug");
  }
  if (const Options& data = *configuration.component(Kind::data).options;
      !is_demo(invocation.line) && configuration.core("data").is("name", "files") &&
      !data.has("train")) {
    log::warning("data.train is not set, so the text is this program's manual and headers");
  }
  check_init_options(configuration);
  resolve_run_dir(configuration, invocation.line.operand);
  const Ending ending = train(assembly, *invocation.catalog, invocation.demo_folder,
                              *invocation.worker, *invocation.logging);
  if (ending != Ending::finished) {
    return ending == Ending::preempted ? ExitCode::preempted : ExitCode::failed;
  }
  if (is_demo(invocation.line)) {
    log::info("a sample of what the model has learned from this program's manual:");
    generate(assembly, {.prompt = "The ", .tokens = 300, .seed = assembly.seed()}, print);
    print("\n");
  }
  return ExitCode::done;
}

ExitCode config_command(const Invocation& invocation) {
  Configuration configuration(training_settings(invocation), *invocation.catalog);
  Assembly assembly(configuration, Purpose::training, solo_world());
  check_init_options(configuration);
  resolve_run_dir(configuration, invocation.line.operand);
  const LaunchFlags& flags = invocation.line.launch;
  assembly.rehearse(flags.workers.value_or(1) * flags.nodes.value_or(1), flags.workers.value_or(1));
  const std::string toml = configuration.to_toml();
  print(invocation.line.json ? as_json(toml) : toml);
  return ExitCode::done;
}

}  // namespace trainer
