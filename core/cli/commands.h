// The commands. Results go to standard output, and everything else to the log.
#pragma once

#include <filesystem>

#include "cli/command_line.h"
#include "loader/catalog.h"
#include "observe/logging.h"

namespace trainer {

enum class ExitCode {
  done = 0,
  failed = 1,
  /// Before anything changed.
  refused = 2,
  /// With a checkpoint committed: run it again. This is sysexits.h's EX_TEMPFAIL.
  preempted = 75,
};

struct Invocation {
  CommandLine line;
  std::filesystem::path demo_folder;
  Catalog* catalog = nullptr;
  Logging* logging = nullptr;
};

ExitCode train_command(const Invocation& invocation);
ExitCode config_command(const Invocation& invocation);
ExitCode plugins_command(const Invocation& invocation);
ExitCode eval_command(const Invocation& invocation);
ExitCode generate_command(const Invocation& invocation);
ExitCode list_checkpoints_command(const Invocation& invocation);

}  // namespace trainer
