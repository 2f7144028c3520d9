// `report`: writes an HTML page about one or more runs.
#include <algorithm>
#include <array>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "observe/text.h"
#include "report/page.h"
#include "report/run_names.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

bool holds_run(const std::filesystem::path& folder) {
  std::error_code ignored;
  return is_regular_file(folder / MetricsFile::name, ignored) ||
         is_regular_file(RunFolder::identity_file(folder), ignored);
}

/// Returns absolute paths, each only once, as a pattern may match both a run and a link to it.
std::vector<std::filesystem::path> runs_to_report(const std::vector<std::string>& operands) {
  std::vector<std::filesystem::path> runs;
  for (const std::string& operand : operands) {
    if (operand.empty() || !holds_run(operand)) {
      throw Refusal(std::format(
          "'{}' {}; name the folder that run.dir named, which has {}", operand,
          sdk::is_present(operand) ? "holds no run" : "does not exist", MetricsFile::name));
    }
    const std::filesystem::path run = std::filesystem::canonical(operand);
    if (std::ranges::find(runs, run) == runs.end()) {
      runs.push_back(run);
    }
  }
  return runs;
}

bool is_part_of_run(const std::filesystem::path& file, const std::filesystem::path& run) {
  constexpr std::array entries{"config.toml", "metrics.jsonl", "train.log", "run.json",
                               ".run.lock",   "checkpoints",   "tokenizer", "tensorboard",
                               "profile",     "debug"};
  return std::ranges::any_of(entries,
                             [&](const char* entry) { return sdk::is_inside(file, run / entry); });
}

/// Follows symbolic links, so that renaming the finished report does not replace one.
std::filesystem::path report_file(const std::string& out, std::vector<std::filesystem::path> runs) {
  constexpr std::string_view remedy = "name another file, as in --out=my-report.html";
  std::error_code unknown;
  const std::filesystem::path given = out;
  if (!given.has_filename() || is_directory(given, unknown)) {
    throw Refusal(std::format("the report cannot be '{}', which is {}; {}", out,
                              out.empty() ? "no name" : "a folder", remedy));
  }
  if (exists(given, unknown) && !is_regular_file(given, unknown)) {
    throw Refusal(std::format("the report cannot replace {}, a device or a pipe; {}", out, remedy));
  }
  std::filesystem::path file = weakly_canonical(absolute(given), unknown);
  if (unknown) {
    throw Refusal(std::format("the report cannot be {}: {}; {}", out, unknown.message(), remedy));
  }
  for (auto above = file.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (is_regular_file(above, unknown)) {
      throw Refusal(
          std::format("the report cannot be {}, as {} is a file; {}", out, above.string(), remedy));
    }
    if (holds_run(above)) {
      runs.push_back(above);
    }
  }
  for (const std::filesystem::path& run : runs) {
    if (is_part_of_run(file, run)) {
      throw Refusal(std::format("the report cannot be {}, which belongs to the run in {}; {}", out,
                                run.string(), remedy));
    }
  }
  if (exists(file, unknown) && !is_empty(file, unknown) && !report::is_report(file)) {
    throw Refusal(std::format("{} exists, and is no report of trainer's; move it away, or {}",
                              file.string(), remedy));
  }
  return file;
}

}  // namespace

ExitCode report_command(const Invocation& invocation) {
  const ReportFlags& flags = invocation.line.report;
  check_overrides(OptionUse::nothing, invocation);
  const std::vector<std::filesystem::path> runs = runs_to_report(flags.runs);
  const std::filesystem::path file = report_file(flags.out, runs);

  const std::vector<std::string> names = report::distinct_names(runs);
  report::Page page(runs.size());
  for (size_t index = 0; index < runs.size(); ++index) {
    page.add(names[index], report::read_history(runs[index] / MetricsFile::name,
                                                RunFolder::config_file(runs[index])));
  }
  const std::string html = page.html();
  sdk::create_folders(file.parent_path());
  sdk::write_file_atomically(file, html);

  print((invocation.line.json ? to_json({{"path", file.string()},
                                         {"bytes", html.size()},
                                         {"runs", Value::List(names.begin(), names.end())}})
                              : printable(file.string())) +
        '\n');
  return ExitCode::done;
}

}  // namespace trainer
