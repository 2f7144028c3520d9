// Parses the program's arguments into a command, its flags and its overrides.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.h"
#include "generation/generation.h"
#include "launch/process_role.h"
#include "world/exit_code.h"

namespace trainer {

struct Invocation;

/// One of the functions in commands.h.
using Command = ExitCode (*)(const Invocation&);

/// The flags of `ckpt convert`. Each may be empty but the first.
struct ConversionFlags {
  std::string to;
  std::string layout;
  std::string dtype;
  bool merge_lora = false;
};

/// The flags of `check`.
struct CheckFlags {
  bool one_step = false;
  /// If this is empty, the usual widths are used.
  std::vector<int64_t> widths;
  /// In bytes; 0 for what this machine has free.
  double device_memory = 0;
};

/// The flags of `data show`, and then those of `data tokenize`.
struct DataFlags {
  int64_t step = 1;
  std::vector<std::string> files;
  std::string tokenizer;
  std::string out;
  /// The bits of a token id, or 0 for the fewest that will do.
  int bits = 0;
  /// 0 chooses the usual number.
  int64_t shard_tokens = 0;
  int64_t vocab_size = 0;
  std::vector<std::string> special_tokens;
  std::string chat_template;
};

/// The flags of `report`.
struct ReportFlags {
  std::vector<std::string> runs;
  std::string out = "report.html";
};

/// The flags of `config import`.
struct ImportFlags {
  std::vector<std::string> overrides;
  std::optional<int> devices;
};

struct CommandLine {
  Command command = nullptr;
  /// What the command works on: a file, a component's name, a checkpoint or a run. May be empty.
  std::string operand;
  /// Where to read a configuration file's text, if not at its path.
  std::filesystem::path operand_copy;
  /// The other checkpoint, the destination, or a component's name.
  std::string second_operand;
  /// The overrides are in the order given, with `--backend` and `--ckpt` among them.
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
  /// This flag belongs to `eval`.
  bool all = false;
  /// This flag belongs to `ckpt bench`.
  std::optional<int> saves;
  /// This flag belongs to `plugins`.
  bool markdown = false;
  /// For `complete`, the words that follow the program's name, up to the cursor.
  std::vector<std::string> typed;
};

/// Returns nothing once it has answered `--help`. Throws a Refusal for wrong usage.
std::optional<CommandLine> parse_command_line(const std::vector<std::string>& arguments);

/// The subcommands and the flags that may follow these arguments. A flag that takes a value ends
/// in `=`.
std::vector<std::string> words_after(const std::vector<std::string>& arguments);

/// Makes an operand that names what is to be created absolute, and drops any trailing slash.
std::filesystem::path destination_of(const std::string& operand);

}  // namespace trainer
