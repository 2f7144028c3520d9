// The few options that a process needs before it can hear from the others. They are read without
// the plugins, and a wrong one is left for the workers to refuse, so that every host learns of it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "launch/launcher.h"

namespace trainer {

double timeout_seconds_of(const CommandLine& line);

Launch launch_of(const CommandLine& line, const LauncherRole& role,
                 const std::vector<std::string>& arguments,
                 const std::filesystem::path& plugin_folder);

/// Whether the command trains with `elastic.enabled`.
bool is_elastic(const CommandLine& line);

}  // namespace trainer
