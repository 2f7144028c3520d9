#include "cli/entry.h"

#include <exception>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "loop/assembly.h"

namespace trainer {
namespace {

ExitCode dispatch(const Invocation& invocation) {
  switch (invocation.line.command) {
    case Command::train:
      return train_command(invocation);
    case Command::config:
      return config_command(invocation);
    case Command::plugins:
      return plugins_command(invocation);
    case Command::eval:
      return eval_command(invocation);
    case Command::generate:
      return generate_command(invocation);
    case Command::list_checkpoints:
      break;
  }
  return list_checkpoints_command(invocation);
}

ExitCode run(const std::vector<std::string>& arguments, const std::filesystem::path& prefix) {
  Logging logging;
  try {
    const std::optional<CommandLine> line = parse_command_line(arguments);
    if (!line) {
      return ExitCode::done;
    }
    Catalog catalog(line->plugins, prefix / "lib/trainer/plugins");
    return dispatch({.line = *line,
                     .demo_folder = prefix / "share/trainer/demo",
                     .catalog = &catalog,
                     .logging = &logging});
  } catch (const Refusal& refusal) {
    log::error(refusal.what());
    return ExitCode::refused;
  } catch (const std::exception& error) {
    log::error(explain(error));
    return ExitCode::failed;
  }
}

}  // namespace
}  // namespace trainer

extern "C" int trainer_main(int argc, char** argv, const char* prefix) noexcept {
  return static_cast<int>(trainer::run({argv + 1, argv + argc}, prefix));
}
