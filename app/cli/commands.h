// The commands. Results go to standard output, and everything else to the log.
#pragma once

#include <filesystem>

#include "assembly/assembly.h"
#include "cli/command_line.h"
#include "loader/catalog.h"
#include "observe/logging.h"
#include "world/exit_code.h"
#include "world/worker.h"

namespace trainer {

struct Surroundings;

struct Invocation {
  CommandLine line;
  /// The folder that has the program's `bin`, `lib` and `share`.
  std::filesystem::path prefix;
  Catalog* catalog = nullptr;
  Logging* logging = nullptr;
  Worker* worker = nullptr;

  std::filesystem::path demo_folder() const { return prefix / "share/trainer/demo"; }
};

/// Returns the settings of a command's configuration file, followed by the overrides.
Settings settings_of(const CommandLine& line);
/// Like `settings_of`, but preceded by what a resume keeps and what `run.init_from` brings.
Settings training_settings(const Invocation& invocation);
Surroundings surroundings_of(const Invocation& invocation);
/// The user's configuration file; empty if there is none, or it is the run's own copy.
std::filesystem::path starting_file(const CommandLine& line);
/// Refuses the training options that contradict each other, and settles `run.dir`.
void settle_training_options(const CommandLine& line, Configuration& configuration);

ExitCode train_command(const Invocation& invocation);
ExitCode check_command(const Invocation& invocation);
ExitCode coordinates_command(const Invocation& invocation);
ExitCode memory_command(const Invocation& invocation);
/// What `train` does in place of training, if `data.micro_batch_size` is "explore".
void explore_micro_batches(const Invocation& invocation, Assembly& assembly);
ExitCode config_command(const Invocation& invocation);
ExitCode import_command(const Invocation& invocation);
ExitCode plugins_command(const Invocation& invocation);
ExitCode test_plugin_command(const Invocation& invocation);
ExitCode new_plugin_command(const Invocation& invocation);
ExitCode version_command(const Invocation& invocation);
ExitCode complete_command(const Invocation& invocation);
ExitCode eval_command(const Invocation& invocation);
ExitCode generate_command(const Invocation& invocation);
ExitCode chat_command(const Invocation& invocation);
ExitCode list_checkpoints_command(const Invocation& invocation);
ExitCode show_command(const Invocation& invocation);
ExitCode verify_command(const Invocation& invocation);
ExitCode diff_command(const Invocation& invocation);
ExitCode convert_command(const Invocation& invocation);
ExitCode bench_command(const Invocation& invocation);
ExitCode show_data_command(const Invocation& invocation);
ExitCode tokenize_command(const Invocation& invocation);
ExitCode train_tokenizer_command(const Invocation& invocation);
ExitCode report_command(const Invocation& invocation);

/// Tells which of the commands that run on workers take a configuration file.
inline bool takes_configuration(Command command) {
  return command == train_command || command == check_command || command == coordinates_command ||
         command == bench_command;
}

}  // namespace trainer
