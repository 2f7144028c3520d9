#include "restore/init_from.h"

#include <algorithm>
#include <format>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "assembly/auto_options.h"
#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "restore/hub_names.h"
#include "restore/inherited_transforms.h"
#include "restore/kept_options.h"
#include "restore/tokenizer_source.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

constexpr const char* source_key = "run.init_from";
constexpr const char* frozen_dtype_key = "precision.frozen_dtype";

[[noreturn]] void refuse_source(const Error& error, const std::string& advice = "") {
  throw Refusal(std::format("{}: {}{}", source_key, error.what(), advice));
}

/// Whether the run goes on from a checkpoint of its own, after starting from this source.
bool has_left_source(const BegunRun& begun, const Setting& source) {
  const Setting* before = setting_of(begun.recorded, source_key);
  return begun.resumes && before != nullptr && is_same_source(path_in(*before), path_in(source));
}

/// The smallest type that holds its matrices as they are. Adapters do not count.
std::string exact_dtype(const CheckpointReader& source) {
  std::set<DType> types;
  for (const StoredArray& array : source.arrays()) {
    if (array.path.front() == "model" && array.path.back().ends_with("weight") &&
        array.shape.size() > 1) {
      types.insert(array.dtype);
    }
  }
  if (types == std::set{DType::bfloat16}) {
    return "bf16";
  }
  return types == std::set{DType::float16} ? "fp16" : "fp32";
}

/// The source may be gone while other hosts have the run's checkpoints.
Settings settings_to_inherit(const Settings& settings, const BegunRun& begun, Catalog& catalog) {
  Configuration configuration(settings, catalog);
  const auto chosen = configuration.component(Kind::checkpointer);
  const auto own = chosen.factory != nullptr ? chosen.create<Checkpointer>() : nullptr;
  CheckpointFinder finder(catalog, settings_under(settings, {"model."}), own.get());
  try {
    FoundCheckpoint source = finder.open(configuration.core("run").string("init_from"));
    Settings told = source.settings();
    told.push_back({.key = frozen_dtype_key,
                    .value = exact_dtype(source.ours()),
                    .origin = origin_of_frozen_dtype});
    return told;
  } catch (const Error& error) {
    if (begun.recorded.empty()) {
      refuse_source(error, hub_advice(settings, source_key, finder));
    }
    return begun.recorded;
  }
}

bool differ(const Value& mine, const Value& theirs) {
  return !mine.empty() && !theirs.empty() && sdk::lower_case(mine.to_toml()) != theirs.to_toml();
}

void inherit_model(const Settings& theirs, Settings& mine) {
  constexpr int64_t longest_default_row = 1024;
  // Its sizes would override all that these two choose.
  for (const char* key : {"model.name", "model.preset"}) {
    if (differ(value_in(mine, key), value_in(theirs, key))) {
      return;
    }
  }
  const Value window = value_in(theirs, "model.sliding_window");
  const int64_t longest = std::min(
      longest_default_row, window.holds<int64_t>() ? window.integer() : longest_default_row);
  Settings inherited = settings_under(theirs, {"model."});
  for (const char* key : {"data.sequence_length", "model.max_positions"}) {
    if (const Value length = value_in(theirs, key); length.holds<int64_t>()) {
      inherited.push_back({.key = "data.sequence_length",
                           .value = std::min(length.integer(), longest),
                           .origin = "the model of run.init_from"});
    }
  }
  mine.insert(mine.begin(), inherited.begin(), inherited.end());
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
std::set<std::string> states_to_take(const Options& run, FoundCheckpoint& checkpoint,
                                     bool scales_loss) {
  const std::vector<std::string> named = run.strings("init_states");
  const std::set<std::string> present = roots_in(checkpoint.ours());
  std::set<std::string> states;
  for (const std::string& state : run.find("init_states")->words()) {
    const bool is_named = std::ranges::count(named, state) > 0;
    if (state == "all" || (!is_named && std::ranges::count(named, "all") == 0)) {
      continue;
    }
    const auto& caveats = checkpoint.ours().facts().caveats;
    const std::string lack =
        caveats.contains(state)
            ? std::format("the state '{}' of {} cannot be taken over: {}", state,
                          checkpoint.path().string(), caveats.at(state))
            : std::format("{} has no state '{}'", checkpoint.path().string(), state);
    if (present.contains(state) || state == "model") {
      states.insert(state);
    } else if (is_named && run.boolean("init_strict")) {
      run.refuse("init_states", lack + "; leave that out, or set run.init_strict=false");
    } else if (is_named || (state != "transforms" && (state != "scaler" || scales_loss))) {
      log::warning(lack + ", so that starts afresh");
    }
  }
  return states;
}

void warn_of_other_rule(FoundCheckpoint& checkpoint, const Settings& mine) {
  const Settings theirs = checkpoint.settings();
  for (const char* key :
       {"optimizer.name", "optimizer.variant", "optimizer.betas", "optimizer.eps"}) {
    if (differ(value_in(mine, key), value_in(theirs, key))) {
      log::warning(std::format("{} is {}, but the optimizer's state was made with {}", key,
                               value_in(mine, key).to_toml(), value_in(theirs, key).to_toml()));
    }
  }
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
  record.progress.steps_before_schedule = states.contains("scheduler") ? 0 : record.progress.step;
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

Settings with_inherited_model(const Settings& settings, const BegunRun& begun, Catalog& catalog) {
  const bool has_source = !value_in(settings, source_key).empty();
  if (!has_source && !tokenizer_path(settings)) {
    return settings;
  }
  const Settings pinned = begun.resumes ? begun.recorded : Settings();
  CheckpointFinder finder(catalog, {});
  Settings all = settings;
  if (is_tokenizer_gone(all)) {
    resolve_hub_name(all, tokenizer_key, finder, pinned);
  }
  const Setting* tokenizer = setting_of(all, tokenizer_key);
  bool keeps_its_tokenizer = tokenizer != nullptr && is_kept(tokenizer->origin);
  if (has_source) {
    resolve_hub_name(all, source_key, finder, pinned);
    // What has become of the source since must not change a run that no longer needs it.
    const bool has_left = has_left_source(begun, *setting_of(all, source_key));
    const Settings theirs = has_left ? begun.recorded : settings_to_inherit(all, begun, catalog);
    if (has_left) {
      const Settings length = settings_under(theirs, {"data.sequence_length"});
      all.insert(all.begin(), length.begin(), length.end());
    }
    keeps_its_tokenizer |= has_left && !tells_tokenizer(all);
    inherit_model(theirs, all);
    inherit_transforms(theirs, all, catalog);
    const Settings held = settings_under(theirs, {frozen_dtype_key});
    all.insert(all.begin(), held.begin(), held.end());
    inherit_tokenizer(theirs, all);
  }
  const Original original = begun.dir.empty() ? Original::same : compare_with_copy(all, begun.dir);
  if (original == Original::gone || (original == Original::changed && keeps_its_tokenizer)) {
    log::warning(std::format(
        "{} at {}, so the run goes on with its own copy",
        original == Original::gone ? "there is no tokenizer" : "the tokenizer has changed",
        value_in(all, tokenizer_key).string()));
    use_tokenizer_copy(all, begun.dir);
  }
  resolve_tokenizer_name(all, finder);
  return all;
}

bool is_same_source(const std::filesystem::path& before, const std::filesystem::path& now) {
  const auto is_there = [](const std::string& path) {
    return sdk::is_present(path) || sdk::is_present(path.substr(0, path.rfind('@')));
  };
  return before == now || (before.filename() == now.filename() && !is_there(before));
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
    const std::set<std::string> states =
        states_to_take(run, checkpoint, assembly.loss_scaling().dynamic);
    if (states.contains("optimizer")) {
      warn_of_other_rule(checkpoint, resolved);
    }
    take_progress(record, checkpoint, states);
    return {checkpoint.path(), states,
            load_states(assembly, checkpoint, states, run.boolean("init_strict"),
                        "run.init_strict=false takes the arrays that fit",
                        new_additions(assembly.transforms(), checkpoint.settings()))};
  } catch (const Damage& damage) {
    refuse_source(damage);
  }
}

}  // namespace trainer
