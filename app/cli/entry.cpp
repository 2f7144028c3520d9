#include "cli/entry.h"

#include <csignal>
#include <exception>
#include <format>
#include <variant>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/default_components.h"
#include "cli/launch_options.h"
#include "cli/output.h"
#include "launch/launcher.h"
#include "world/explain.h"

namespace trainer {
namespace {

bool takes_workers(const CommandLine& line) {
  return takes_configuration(line.command) || line.command == eval_command ||
         line.command == generate_command;
}

std::filesystem::path plugin_folder(const std::filesystem::path& prefix) {
  return prefix / "lib/trainer/plugins";
}

ExitCode work(const CommandLine& line, const std::filesystem::path& prefix, Worker& worker,
              Logging& logging) {
  leave_output_to_another(!worker.leads());
  ExitCode code = ExitCode::failed;
  try {
    Catalog catalog(line.plugins, plugin_folder(prefix), default_components());
    code = line.command({.line = line,
                         .prefix = prefix,
                         .catalog = &catalog,
                         .logging = &logging,
                         .worker = &worker});
    worker.finish();
  } catch (const std::exception& error) {
    const bool refused = dynamic_cast<const Refusal*>(&error) != nullptr;
    worker.fail(worker.own_failure(explain(error), refused));
  }
  return worker.end(code);
}

ExitCode run(const std::vector<std::string>& arguments, const std::filesystem::path& prefix) {
  (void)std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes should only fail a write.
  Logging logging;
  try {
    std::optional<CommandLine> line = parse_command_line(arguments);
    if (!line) {
      return ExitCode::done;
    }
    const ProcessRole role = takes_workers(*line)
                                 ? find_role(line->launch, [&] { return is_elastic(*line); })
                                 : WorkerRole();
    if (const auto* launcher = std::get_if<LauncherRole>(&role)) {
      launch(launch_of(*line, *launcher, arguments, plugin_folder(prefix)), logging);
    }
    const auto& part = std::get<WorkerRole>(role);
    if (part.configuration_copy >= 0) {
      line->operand_copy = std::format("/proc/self/fd/{}", part.configuration_copy);
    }
    Worker worker(part, part.workers > 1 || part.has_launcher() ? timeout_seconds_of(*line) : 0,
                  logging);
    return work(*line, prefix, worker, logging);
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
