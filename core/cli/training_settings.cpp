// From a command's file and overrides to the settings of a run.
#include <filesystem>
#include <format>

#include <trainer/api/error.h>

#include "cli/commands.h"
#include "inspect/inspect_options.h"
#include "loop/recovery_options.h"
#include "loop/run_folder.h"
#include "loop/setting_filter.h"
#include "restore/hub_names.h"
#include "restore/init_from.h"

namespace trainer {
namespace {

/// People also give a text or a run's folder in its place.
Settings read_configuration(const std::filesystem::path& file, const std::filesystem::path& copy) {
  try {
    return read_settings(file, copy);
  } catch (const Refusal& refusal) {
    std::error_code ignored;
    if (exists(RunFolder::identity_file(file), ignored)) {
      throw Refusal(std::format("{} is the folder of a run; to go on with it, give {}",
                                file.string(), RunFolder::config_file(file).string()));
    }
    if ((file.extension() == ".yaml" || file.extension() == ".yml") && exists(file, ignored)) {
      throw Refusal(
          std::format("{0} is YAML; `trainer config import {0} > job.toml` translates a "
                      "configuration of MaxText or Model Zoo",
                      file.string()));
    }
    if (file.extension() != ".toml" && is_regular_file(file, ignored)) {
      throw Refusal(std::format("{}\nTo train on this file's text, give it as --data.train={}",
                                refusal.what(), file.string()));
    }
    throw;
  }
}

/// `--data.train=synthetic` tries any configuration without its data.
void leave_out_files(Settings& settings) {
  std::vector<std::string> kept{
      "data.name",     "data.sequence_length", "data.batch_size", "data.micro_batch_size",
      "data.explore.", "data.rampup.",         "data.seed",       "data.skip_steps"};
  if (settings_under(settings, {"model.vocab_size"}).empty()) {
    kept.emplace_back("data.tokenizer");  // It would have sized the model, so it is refused.
  }
  std::erase_if(settings, [&](const Setting& setting) {
    return !settings_under({setting}, {"data.", "eval.", "run.epochs", "run.steps_per_epoch"})
                .empty() &&
           settings_under({setting}, kept).empty();
  });
}

}  // namespace

Settings settings_of(const CommandLine& line) {
  Settings settings =
      line.operand.empty() ? Settings() : read_configuration(line.operand, line.operand_copy);
  // A failed `config import > FILE` leaves such a one, and the demo is not what was meant.
  if (!line.operand.empty() && settings.empty() && line.overrides.empty()) {
    throw Refusal(
        std::format("{} sets nothing; fill it in, or leave it out to run the demo", line.operand));
  }
  // A run's own file names the folder as it was, which may since have been moved or copied.
  if (!line.operand.empty()) {
    const std::filesystem::path file = std::filesystem::absolute(line.operand).lexically_normal();
    const std::filesystem::path folder = file.parent_path();
    if (file == RunFolder::config_file(folder) && exists(RunFolder::identity_file(folder))) {
      // The replicas are as many as this start's workers allow.
      std::erase_if(settings, [](const Setting& setting) { return setting.key == "mesh.data"; });
      settings.push_back({.key = "run.dir", .value = folder.string(), .origin = file.string()});
    }
  }
  if (const Setting* train = setting_of(line.overrides, "data.train");
      train != nullptr && train->value == Value("synthetic")) {
    leave_out_files(settings);
  }
  settings.insert(settings.end(), line.overrides.begin(), line.overrides.end());
  return settings;
}

Settings training_settings(const Invocation& invocation) {
  return with_inherited_model(settings_of(invocation.line), invocation.line.operand,
                              *invocation.catalog);
}

void settle_training_options(const CommandLine& line, Configuration& configuration) {
  check_init_options(configuration);
  check_recovery_options(configuration);
  check_inspect_options(configuration);
  resolve_run_dir(configuration, line.operand);
}

}  // namespace trainer
