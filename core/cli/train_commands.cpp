// `train` and `config`: the commands that start from a configuration file.
#include <algorithm>
#include <csignal>

#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "loop/generation.h"
#include "loop/training.h"

namespace trainer {
namespace {

Settings settings_of(const CommandLine& line) {
  Settings settings = line.operand.empty() ? Settings() : read_settings(line.operand);
  settings.insert(settings.end(), line.overrides.begin(), line.overrides.end());
  return settings;
}

bool is_demo(const CommandLine& line) {
  return line.operand.empty() && std::ranges::none_of(line.overrides, [](const Setting& setting) {
           return setting.key == "data.train" || setting.key == "data.name";
         });
}

}  // namespace

ExitCode train_command(const Invocation& invocation) {
  // A closed pipe or a limit on file sizes is to fail one write, and not kill the run.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);

  Configuration configuration(settings_of(invocation.line), *invocation.catalog);
  Assembly assembly(configuration, Purpose::training);
  invocation.logging->show_from(configuration.core("log").string("level"));
  resolve_run_dir(assembly, invocation.line.operand);
  const Ending ending =
      train(assembly, *invocation.catalog, invocation.demo_folder, *invocation.logging);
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
  Configuration configuration(settings_of(invocation.line), *invocation.catalog);
  Assembly assembly(configuration, Purpose::training);
  resolve_run_dir(assembly, invocation.line.operand);
  assembly.declare({});
  print(configuration.to_toml());
  return ExitCode::done;
}

}  // namespace trainer
