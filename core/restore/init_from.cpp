#include "restore/init_from.h"

#include <algorithm>
#include <format>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "loader/spelling.h"
#include "loop/run_folder.h"
#include "loop/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "restore/load_states.h"

namespace trainer {
namespace {

[[noreturn]] void refuse_source(const Error& error) {
  throw Refusal(std::format("run.init_from: {}", error.what()));
}

/// A run that has begun no longer needs the checkpoint, which may be gone.
Settings settings_to_inherit(const Settings& settings, const std::filesystem::path& file,
                             Catalog& catalog) {
  Configuration configuration(settings, catalog);
  const Options& run = configuration.core("run");
  try {
    const auto chosen = configuration.component(Kind::checkpointer);
    const auto own = chosen.factory != nullptr ? chosen.create<Checkpointer>() : nullptr;
    CheckpointFinder finder(catalog, settings_under(settings, {"model."}), own.get());
    return finder.open(run.string("init_from")).settings();
  } catch (const Error& error) {
    resolve_run_dir(configuration, file);
    if (!exists(RunFolder::identity_file(run.string("dir")))) {
      refuse_source(error);
    }
    return read_settings(RunFolder::config_file(run.string("dir")));
  }
}

Value value_in(const Settings& settings, std::string_view key) {
  const auto found = std::ranges::find(settings.rbegin(), settings.rend(), key, &Setting::key);
  return found == settings.rend() ? Value() : found->value;
}

bool differ(const Value& mine, const Value& theirs) {
  return !mine.empty() && !theirs.empty() && lower_case(mine.to_toml()) != theirs.to_toml();
}

std::set<std::string> roots_in(const CheckpointReader& reader) {
  std::set<std::string> roots;
  for (const StoredArray& array : reader.arrays()) {
    roots.insert(array.path.front());
  }
  for (const auto& [path, value] : reader.scalars()) {
    roots.insert(path.front());
  }
  return roots;
}

/// "all" takes what is there. A state that is named must be.
std::set<std::string> states_to_take(const Options& run, FoundCheckpoint& checkpoint) {
  const std::vector<std::string> named = run.strings("init_states");
  const std::set<std::string> present = roots_in(checkpoint.ours());
  std::set<std::string> states;
  for (const std::string& state : run.find("init_states")->words()) {
    const bool is_named = std::ranges::count(named, state) > 0;
    if (state == "all" || (!is_named && std::ranges::count(named, "all") == 0)) {
      continue;
    }
    const std::string lack = std::format("{} has no state '{}'", checkpoint.path().string(), state);
    if (present.contains(state) || state == "model") {
      states.insert(state);
    } else if (is_named && run.boolean("init_strict")) {
      run.refuse("init_states", lack + "; leave that out, or set run.init_strict=false");
    } else if (is_named || state != "transforms") {
      log::warning(lack + ", so that starts afresh");
    }
  }
  return states;
}

void take_progress(RunRecord& record, FoundCheckpoint& checkpoint,
                   const std::set<std::string>& states) {
  RunRecord theirs = record;
  for (const std::string& state : states) {
    read_into(theirs, state, checkpoint.ours().scalars(), checkpoint.path());
  }
  record.progress = theirs.progress;
  if (theirs.data_fingerprint != record.data_fingerprint) {
    log::warning(std::format("{} was trained on other data, yet this run begins at its row {}",
                             checkpoint.path().string(), record.progress.next_row));
  }
  record.progress.first_step = record.progress.step;
}

FoundCheckpoint open_source(CheckpointFinder& finder, const Options& run) {
  try {
    return finder.open(run.string("init_from"));
  } catch (const Refusal& refusal) {
    refuse_source(refusal);
  }
}

/// The run begins by setting its own checkpoints aside, so the command could not be repeated.
void refuse_own(const FoundCheckpoint& source, const Checkpointer& checkpointer,
                const Options& run) {
  const std::filesystem::path folder = run.string("dir");
  for (const StoredCheckpoint& stored : checkpointer.list(folder, source.text_at({"run", "id"}))) {
    if (has_record(source.stored().scalars()) && sdk::is_inside(source.path(), stored.path)) {
      run.refuse("init_from", stored.path.string() +
                                  " is among this run's own checkpoints; choose another run.dir, "
                                  "or go back to it with run.resume");
    }
  }
}

}  // namespace

Settings with_inherited_model(const Settings& settings, const std::filesystem::path& file,
                              Catalog& catalog) {
  constexpr int64_t longest_default_row = 1024;
  if (value_in(settings, "run.init_from").empty()) {
    return settings;
  }
  const Settings theirs = settings_to_inherit(settings, file, catalog);
  // Its sizes would override all that these two choose.
  for (const char* key : {"model.name", "model.preset"}) {
    if (differ(value_in(settings, key), value_in(theirs, key))) {
      return settings;
    }
  }
  Settings all = settings_under(theirs, {"model."});
  for (const char* key : {"data.sequence_length", "model.max_positions"}) {
    if (const Value length = value_in(theirs, key); length.holds<int64_t>()) {
      all.push_back({.key = "data.sequence_length",
                     .value = std::min(length.integer(), longest_default_row),
                     .origin = "the model of run.init_from"});
    }
  }
  all.insert(all.end(), settings.begin(), settings.end());
  return all;
}

void check_init_options(Configuration& configuration) {
  const Options& run = configuration.core("run");
  if (!run.has("init_from")) {
    for (const char* key : {"init_states", "init_strict"}) {
      if (run.value(key) != run.find(key)->default_value()) {
        run.refuse(key, "it has no effect without run.init_from");
      }
    }
    return;
  }
  if (run.strings("init_states").empty()) {
    run.refuse("init_states", "name at least one state, or leave out run.init_from");
  }
  const Options& optimizer = *configuration.component(Kind::optimizer).options;
  if (optimizer.find("lr") != nullptr && !optimizer.was_set("lr")) {
    run.refuse("init_from",
               "set optimizer.lr too, since the default rate would ruin most trained models");
  }
}

Initialisation initialise_from_checkpoint(Assembly& assembly, RunRecord& record, Catalog& catalog) {
  const Options& run = assembly.configuration().core("run");
  const Settings resolved =
      parse_settings(assembly.configuration().to_toml(), "the run's options", {});
  CheckpointFinder finder(catalog, settings_under(resolved, {"model."}), assembly.checkpointer());
  try {
    FoundCheckpoint checkpoint = open_source(finder, run);
    if (const Checkpointer* checkpointer = assembly.checkpointer()) {
      refuse_own(checkpoint, *checkpointer, run);
    }
    const std::set<std::string> states = states_to_take(run, checkpoint);
    take_progress(record, checkpoint, states);
    load_states(assembly, checkpoint, states, run.boolean("init_strict"),
                "run.init_strict=false takes the arrays that fit");
    return {checkpoint.path(), states};
  } catch (const Damage& damage) {
    refuse_source(damage);
  }
}

}  // namespace trainer
