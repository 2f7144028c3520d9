#include "cli/launch_options.h"

#include <sys/mman.h>

#include <filesystem>
#include <format>
#include <memory>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "cli/commands.h"
#include "cli/default_components.h"
#include "config/assignment.h"
#include "config/core_options.h"
#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "settings/begun_run.h"
#include "settings/tokenizer_source.h"
#include "world/stop_signals.h"

namespace trainer {
namespace {

std::unique_ptr<Options> read_section(const std::string& section, const CommandLine& line) {
  std::unique_ptr<Options> options = read_core_options(section, {}, {});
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

/// Copies the file, and returns a descriptor of the copy that the workers inherit.
int copy_for_children(const std::filesystem::path& file) {
  constexpr size_t largest = size_t{64} << 20U;
  const int descriptor = memfd_create("configuration", 0);
  if (descriptor >= 0) {
    sdk::write_file(std::format("/proc/self/fd/{}", descriptor), sdk::read_file(file, largest));
  }
  return descriptor;
}

}  // namespace

bool is_elastic(const CommandLine& line) {
  std::error_code ignored;  // A pipe can be read only once, which is for the worker to do.
  return line.command == train_command && !std::filesystem::is_other(line.operand, ignored) &&
         read_section("elastic", line)->boolean("enabled");
}

double timeout_seconds_of(const CommandLine& line) {
  if (std::error_code ignored;
      takes_configuration(line.command) && std::filesystem::is_other(line.operand, ignored)) {
    throw Refusal(
        std::format("every worker reads {}, so it must be a file and not a pipe", line.operand));
  }
  return read_section("mesh", line)->real("timeout_seconds");
}

Launch launch_of(const CommandLine& line, const LauncherRole& role,
                 const std::vector<std::string>& arguments,
                 const std::filesystem::path& plugin_folder) {
  Launch job{.role = role, .arguments = arguments, .timeout_seconds = timeout_seconds_of(line)};
  if (takes_configuration(line.command)) {
    const std::unique_ptr<Options> run = read_section("run", line);
    job.stop_signals = stop_signals(*run);
    job.save_signal = save_signal(*run);
    if (run->has("grace_seconds")) {
      job.grace_seconds = run->real("grace_seconds");
    }
  }
  if (is_elastic(line)) {
    const std::unique_ptr<Options> elastic = read_section("elastic", line);
    job.elastic = {.min_replicas = elastic->integer("min_replicas"),
                   .max_failures = elastic->integer("max_failures"),
                   .max_retries = elastic->integer("max_retries"),
                   .timeout_seconds = elastic->real("timeout_seconds"),
                   .longest_wait_seconds = job.timeout_seconds};
    job.configuration_copy = line.operand.empty() ? -1 : copy_for_children(line.operand);
  }
  job.create_checkpointer = [line, plugin_folder]() -> Checkpointer& {
    // The catalog is never destroyed, since the replicator's thread runs until the process ends.
    auto* catalog = new Catalog(line.plugins, plugin_folder, default_components());
    // The workers have recorded their options by now, those that a resume has kept too.
    Settings settings = settings_of(line);
    const BegunRun begun(without_tokenizer(settings), line.operand, *catalog);
    settings = settings_under(begun.recorded, {"checkpoint."}) + settings;
    Section* section = read_section("checkpoint", settings, *catalog).release();
    return *section->component().create<Checkpointer>().release();
  };
  return job;
}

}  // namespace trainer
