#include "cli/launch_options.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <memory>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "config/assignment.h"
#include "config/core_options.h"
#include "launch/stop_signals.h"
#include "loop/setting_filter.h"

namespace trainer {
namespace {

std::unique_ptr<Options> read_section(const std::string& section, const CommandLine& line) {
  auto options = std::make_unique<Options>(section);
  std::ranges::find(core_sections(), section, &CoreSection::name)->declare(*options);
  try {
    const Settings settings =
        takes_configuration(line.command) ? settings_of(line) : line.overrides;
    for (const Setting& setting : settings_under(settings, {section + '.'})) {
      if (const std::string key = setting.key.substr(section.size() + 1);
          options->find(key) != nullptr) {
        assign(*options, key, setting);
      }
    }
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());
  }
  return options;
}

}  // namespace

double timeout_seconds_of(const CommandLine& line) {
  if (std::error_code ignored;
      takes_configuration(line.command) && std::filesystem::is_other(line.operand, ignored)) {
    throw Refusal(
        std::format("every worker reads {}, so it must be a file and not a pipe", line.operand));
  }
  return read_section("mesh", line)->real("timeout_seconds");
}

Launch launch_of(const CommandLine& line, const LauncherRole& role,
                 const std::vector<std::string>& arguments) {
  Launch job{.role = role, .arguments = arguments, .timeout_seconds = timeout_seconds_of(line)};
  if (takes_configuration(line.command)) {
    const std::unique_ptr<Options> run = read_section("run", line);
    job.stop_signals = stop_signals(*run);
    job.save_signal = save_signal(*run);
    if (run->has("grace_seconds")) {
      job.grace_seconds = run->real("grace_seconds");
    }
  }
  return job;
}

}  // namespace trainer
