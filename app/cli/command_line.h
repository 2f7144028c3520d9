#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.h"
#include "generation/generation.h"
#include "launch/process_role.h"

namespace trainer {

enum class Command {
  train,
  check,
  config,
  import,
  plugins,
  test_plugin,
  new_plugin,
  version,
  complete,
  eval,
  generate,
  list_checkpoints,
  show,
  verify,
  diff,
  convert,
  bench,
  show_data,
  tokenize,
  report
};

/// Among those that run on workers.
inline bool takes_configuration(Command command) {
  return command == Command::train || command == Command::check || command == Command::bench;
}

/// Of `ckpt convert`; each may be empty but the first.
struct ConversionFlags {
  std::string to;
  std::string layout;
  std::string dtype;
  bool merge_lora = false;
};

/// Of `check`.
struct CheckFlags {
  bool one_step = false;
  bool coordinates = false;
  bool memory = false;
  /// Empty for the usual ones.
  std::vector<int64_t> widths;
};

/// Of `data show`, and then of `data tokenize`.
struct DataFlags {
  int64_t step = 1;
  std::vector<std::string> files;
  std::string tokenizer;
  std::string out;
  /// Of an id; 0 for the fewest that will do.
  int bits = 0;
  /// 0 for the usual number.
  int64_t shard_tokens = 0;
};

/// Of `report`.
struct ReportFlags {
  std::vector<std::string> runs;
  std::string out = "report.html";
};

/// Of `config import`.
struct ImportFlags {
  std::vector<std::string> overrides;
  std::optional<int> devices;
};

struct CommandLine {
  Command command = Command::train;
  /// What the command works on: a file, a component's name, a checkpoint or a run. May be empty.
  std::string operand;
  /// Where to read a configuration file's text, if not at its path.
  std::filesystem::path operand_copy;
  /// The other checkpoint, the destination, or a component's name.
  std::string second_operand;
  /// In the order given, with `--backend` and `--ckpt` among them.
  Settings overrides;
  std::vector<std::filesystem::path> plugins;
  bool json = false;
  Sampling sampling;
  LaunchFlags launch;
  ConversionFlags conversion;
  CheckFlags check;
  DataFlags data;
  ReportFlags report;
  ImportFlags import;
  /// Of `eval`.
  bool all = false;
  /// Of `ckpt bench`.
  std::optional<int> saves;
  /// Of `plugins`.
  bool markdown = false;
  /// Of `complete`: what follows the program's name, up to the cursor.
  std::vector<std::string> typed;
};

/// Returns nothing once it has answered `--help`. Throws a Refusal for wrong usage.
std::optional<CommandLine> parse_command_line(const std::vector<std::string>& arguments);

/// The subcommands and the flags that may follow these arguments. A flag that takes a value ends
/// in `=`.
std::vector<std::string> words_after(const std::vector<std::string>& arguments);

/// An operand that names what is to be created: absolute, and with no last slash to hide its name.
std::filesystem::path destination_of(const std::string& operand);

}  // namespace trainer
