// Turns a command's file and overrides into the settings of a run.
#include <filesystem>
#include <format>
#include <map>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "cli/commands.h"
#include "config/setting_filter.h"
#include "inspect/inspect_options.h"
#include "restore/moved_paths.h"
#include "run/training.h"
#include "settings/hub_names.h"
#include "settings/inherited_settings.h"
#include "settings/kept_options.h"
#include "settings/objective_models.h"
#include "settings/recovery_options.h"
#include "settings/tokenizer_source.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

/// People also give a text file or a run's folder in place of the configuration file.
Settings read_configuration(const std::filesystem::path& file, const std::filesystem::path& copy) {
  try {
    return read_settings(file, copy);
  } catch (const Refusal& refusal) {
    std::error_code ignored;
    if (exists(RunFolder::identity_file(file), ignored)) {
      throw Refusal(std::format("{} is the folder of a run; to resume it, give {}", file.string(),
                                RunFolder::config_file(file).string()));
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

bool is_a_runs_own(const std::filesystem::path& file) {
  return file == RunFolder::config_file(file.parent_path()) &&
         exists(RunFolder::identity_file(file.parent_path()));
}

/// low/job.toml and high/job.toml both lead to runs/job.
void refuse_run_of_another_file(const BegunRun& begun, const std::filesystem::path& file) {
  const std::string started_by = read_identity(begun.dir).config_file;
  Settings paths = settings_under(begun.recorded, {"run.dir"});
  paths.push_back({.key = "file", .value = started_by});
  const std::string moved = with_moved_paths(paths, begun.dir).back().value.string();
  std::error_code ignored;
  if (!started_by.empty() && !equivalent(file, started_by, ignored) &&
      !equivalent(file, moved, ignored) && file != started_by) {
    throw Refusal(std::format(
        "{0} holds the run of {1}, and {2} would take it over. Give this run a folder of its own "
        "with run.dir; or, if it is the same run, resume it with --run.dir={0}",
        begun.dir.string(), moved, file.string()));
  }
}

/// Release 0.1.0 did not mark what it derived. A value counts as such if it equals its source.
void mark_derived_of_0_1_0(Settings& recorded, const Settings& stated) {
  const auto changes = [&](std::string_view key) {
    return setting_of(stated, key) != nullptr && value_in(stated, key) != value_in(recorded, key);
  };
  const auto equals = [&](const Setting& setting, std::string_view source) {
    return setting.value == value_in(recorded, source);
  };
  const bool has_new_end =
      changes("run.steps") || changes("run.more_steps") || changes("run.epochs");
  // It filled these in wherever the option that excludes them was not set.
  const std::map<std::string, std::string> rivals{
      {"scheduler.warmup_fraction", "scheduler.warmup_steps"},
      {"scheduler.final_fraction", "scheduler.end"},
      {"scheduler.decay_fraction", "scheduler.decay_steps"},
      {"checkpoint.every_seconds", "checkpoint.backup_seconds"}};
  const bool counts_epochs = setting_of(recorded, "run.epochs") != nullptr;
  for (Setting& setting : recorded) {
    const std::string& key = setting.key;
    if (key.starts_with("scheduler.") && key.ends_with(".steps")) {
      setting.may_be_derived = equals(setting, "run.steps") || equals(setting, "run.more_steps") ||
                               (counts_epochs && has_new_end);
    } else if (const auto rival = rivals.find(key); rival != rivals.end()) {
      setting.may_be_derived = changes(rival->second);
    } else if (key == "run.steps") {
      setting.may_be_derived = setting.value == Value(1000) && has_new_end;
    } else if (key.starts_with("precision.") && key != "precision.frozen_dtype") {
      setting.may_be_derived = key == "precision.dtype" || changes("precision.dtype");
    } else {
      setting.may_be_derived = (key == "data.seed" && equals(setting, "run.seed")) ||
                               (key == "eval.batch_size" && equals(setting, "data.batch_size"));
    }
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

void warn_of_idle_seed(Configuration& configuration) {
  const Options& data = configuration.core("data");
  if (data.is("name", "files") && data.value("seed") != configuration.core("run").value("seed") &&
      configuration.component(Kind::data).options->value("shuffle") == Value(false)) {
    data.warn_of_no_effect("seed", "with data.shuffle = false");
  }
}

}  // namespace

Settings settings_of(const CommandLine& line) {
  Settings settings =
      line.operand.empty() ? Settings() : read_configuration(line.operand, line.operand_copy);
  // A failed `config import > FILE` leaves an empty file, and the demo is not what was meant.
  if (!line.operand.empty() && settings.empty() && line.overrides.empty()) {
    throw Refusal(
        std::format("{} sets nothing; fill it in, or leave it out to run the demo", line.operand));
  }
  // A run's own file names the folder as it was, which may since have been moved or copied.
  if (!line.operand.empty()) {
    const std::filesystem::path file = std::filesystem::absolute(line.operand).lexically_normal();
    const std::filesystem::path folder = file.parent_path();
    if (is_a_runs_own(file)) {
      settings = with_moved_paths(std::move(settings), folder);
      // The replicas are as many as this start's workers allow.
      std::erase_if(settings, [](const Setting& setting) { return setting.key == "mesh.data"; });
      settings.push_back({.key = "run.dir", .value = folder.string(), .origin = file.string()});
    }
  }
  if (const Setting* train = setting_of(line.overrides, "data.train");
      train != nullptr && train->value == Value("synthetic")) {
    leave_out_files(settings);
  }
  return settings + line.overrides;
}

Settings training_settings(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  Settings settings = settings_of(line);
  // The tokenizer may still be a hub's name, or gone.
  const BegunRun begun(without_tokenizer(settings), line.operand, *invocation.catalog);
  const bool may_resume = line.command == train_command || line.command == show_data_command ||
                          line.command == check_command || line.command == memory_command;
  if (may_resume && !begun.dir.empty() && !line.operand.empty() &&
      setting_of(settings, "run.dir") == nullptr) {
    refuse_run_of_another_file(begun, sdk::absolute_path(line.operand));
  }
  if (may_resume && begun.resumes) {
    Settings recorded = begun.recorded;
    if (setting_of(recorded, "run.reset") == nullptr) {
      mark_derived_of_0_1_0(recorded, settings);
    }
    settings = with_kept_options(settings, recorded, *invocation.catalog);
  }
  const bool reads_no_weights = line.command == config_command || line.command == memory_command ||
                                line.command == show_data_command;
  const ModelHub::Need need = reads_no_weights ? ModelHub::Need::config : ModelHub::Need::weights;
  CheckpointFinder finder(*invocation.catalog, {});
  resolve_objective_models(settings, finder, need, &begun);
  return with_inherited_model(settings, begun, *invocation.catalog, need);
}

Surroundings surroundings_of(const Invocation& invocation) {
  return {invocation.catalog, invocation.demo_folder(), settings_to_run(*invocation.catalog)};
}

std::filesystem::path starting_file(const CommandLine& line) {
  const std::filesystem::path file = line.operand.empty() ? "" : sdk::absolute_path(line.operand);
  return file.empty() || is_a_runs_own(file) ? "" : file;
}

void settle_training_options(const CommandLine& line, Configuration& configuration) {
  check_init_options(configuration);
  if (line.command != memory_command) {
    require_learning_rate(configuration);
  }
  check_recovery_options(configuration);
  check_inspect_options(configuration);
  warn_of_idle_seed(configuration);
  resolve_run_dir(configuration, line.operand);
}

}  // namespace trainer
