// The commands. Results go to standard output, and everything else to the log.
#pragma once

#include <filesystem>

#include "cli/command_line.h"
#include "launch/exit_code.h"
#include "launch/worker.h"
#include "loader/catalog.h"
#include "observe/logging.h"

namespace trainer {

struct Invocation {
  CommandLine line;
  std::filesystem::path demo_folder;
  Catalog* catalog = nullptr;
  Logging* logging = nullptr;
  Worker* worker = nullptr;
};

/// Of `train` and `config`: the file's, then the overrides.
Settings settings_of(const CommandLine& line);

ExitCode train_command(const Invocation& invocation);
ExitCode config_command(const Invocation& invocation);
ExitCode plugins_command(const Invocation& invocation);
ExitCode eval_command(const Invocation& invocation);
ExitCode generate_command(const Invocation& invocation);
ExitCode list_checkpoints_command(const Invocation& invocation);

}  // namespace trainer
