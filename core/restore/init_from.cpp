#include "restore/init_from.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "restore/untrained_tokens.h"
#include "state/run_folder.h"
#include "update/transforms.h"

namespace trainer {
namespace {

[[noreturn]] void refuse_source(const Error& error) {
  throw Refusal(std::format("run.init_from: {}", error.what()));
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

/// "all" takes whatever the checkpoint has, whereas a state that is named must be there.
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

void warn_of_other_rule(FoundCheckpoint& checkpoint, const Settings& mine,
                        const Options& optimizer) {
  const Settings theirs = checkpoint.settings();
  std::vector<std::string> keys{"optimizer.name"};
  for (const Option* option : optimizer.declared()) {
    if (option->does_shape_state()) {
      keys.push_back("optimizer." + option->name());
    }
  }
  for (const std::string& key : keys) {
    if (disagree_on(key, mine, theirs)) {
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
    log::warning(std::format("{} was trained on other data, yet this run begins at its sequence {}",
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

Settings resolved_settings(const Assembly& assembly) {
  return parse_settings(assembly.configuration().to_toml(), "the run's options", {});
}

/// Returns what `use` makes of the checkpoint of `run.init_from`.
template <class Use>
auto with_source(const Assembly& assembly, Catalog& catalog, const Use& use) {
  CheckpointFinder finder(catalog, settings_under(resolved_settings(assembly), {"model."}),
                          assembly.checkpointer());
  try {
    FoundCheckpoint checkpoint = open_source(finder, assembly.configuration().core("run"));
    return use(checkpoint);
  } catch (const Damage& damage) {
    refuse_source(damage);
  }
}

/// A new run sets its own checkpoints aside, so starting from one could not be repeated.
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

/// Lists the parameters, as `describe` gives paths, of the transforms that the source did not have.
/// They are initialised afresh; any other parameter that the source lacks has been lost.
std::set<std::string> new_additions(const Transforms& transforms, const Settings& theirs) {
  const std::vector<std::string> their_names = transform_names(theirs);
  std::map<std::string, int> seen;
  std::set<std::string> paths;
  for (const std::string& name : transforms.enlarged_parameters()) {
    paths.insert(describe(StatePath{"model", name}));
  }
  for (const Transforms::Member& member : transforms.members()) {
    if (seen[member.name]++ >= std::ranges::count(their_names, member.name)) {
      for (const Parameter* parameter : member.additions) {
        paths.insert(describe(StatePath{"model", parameter->name()}));
      }
    }
  }
  return paths;
}

}  // namespace

bool is_same_source(const std::filesystem::path& before, const std::filesystem::path& now) {
  const auto is_there = [](const std::string& path) {
    return sdk::is_present(path) || sdk::is_present(path.substr(0, path.rfind('@')));
  };
  return before == now || (before.filename() == now.filename() && !is_there(before));
}

void offer_untrained_tokens(Assembly& assembly, Catalog& catalog,
                            std::function<const Dataset&()> training) {
  assembly.transforms().offer(
      [&assembly, &catalog, training = std::move(training)](const TokenTables& tables) {
        const Dataset& data = training();
        return with_source(assembly, catalog, [&](FoundCheckpoint& source) {
          return untrained_tokens(source, tables, data, assembly);
        });
      });
}

Initialisation initialise_from_checkpoint(Assembly& assembly, RunRecord& record, Catalog& catalog) {
  const Options& run = assembly.configuration().core("run");
  return with_source(assembly, catalog, [&](FoundCheckpoint& checkpoint) -> Initialisation {
    if (const Checkpointer* checkpointer = assembly.checkpointer()) {
      refuse_own(checkpoint, *checkpointer, run);
    }
    const std::set<std::string> states =
        states_to_take(run, checkpoint, assembly.loss_scaling().dynamic);
    if (states.contains("optimizer")) {
      warn_of_other_rule(checkpoint, resolved_settings(assembly),
                         *assembly.configuration().component(Kind::optimizer).options);
    }
    take_progress(record, checkpoint, states);
    return {checkpoint.path(), states,
            load_states(assembly, checkpoint, states, run.boolean("init_strict"),
                        "run.init_strict=false takes the arrays that fit",
                        new_additions(assembly.transforms(), checkpoint.settings()))};
  });
}

}  // namespace trainer
