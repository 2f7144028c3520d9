#include "restore/option_changes.h"

#include <algorithm>
#include <format>
#include <string_view>

#include <trainer/sdk/io/spelling.h>

#include "restore/init_from.h"

namespace trainer {
namespace {

struct Change {
  std::string text;
  OnResume rule;
};

Change change_of(const OptionChange& option) {
  const auto shown = [](const Value& value) { return value.empty() ? "unset" : value.to_toml(); };
  std::string text =
      std::format("{} was {} and is now {}", option.key, shown(option.before), shown(option.after));
  if (option.affects_rounding) {
    text += ", so results will be close, not identical";
  }
  return {text, option.rule};
}

/// Some options are fixed only because of others.
Change in_context(const OptionChange& option, const SavedRun& saved, Configuration& configuration) {
  Change change = change_of(option);
  const std::string& key = option.key;
  const std::string frozen = key.substr(0, key.rfind('.')) + ".frozen";
  if (key.starts_with("optimizer.group.") &&
      (key.ends_with(".filter") || key.ends_with(".role") || key == frozen) &&
      std::ranges::count(saved.settings, frozen, &Setting::key) > 0) {
    change.rule = OnResume::fixed;
  } else if (key == "run.init_from" && !option.before.empty() && !option.after.empty() &&
             is_same_source(option.before.string(), option.after.string())) {
    change.rule = OnResume::harmless;
  } else if ((key == "data.batch_size" || key.starts_with("data.rampup.")) &&
             RunLength::counts_epochs(configuration)) {
    change = {change.text + ", and epochs are counted by the batch", OnResume::fixed};
  }
  return change;
}

bool alters_the_past(const std::string& key, OnResume rule) {
  if (rule == OnResume::harmless) {
    return key == "run.on_divergence" || key == "run.spike_threshold";
  }
  return key != "run.steps" && key != "run.more_steps";  // Their schedule is a change of its own.
}

/// The changes whose rule is one of `rules`, a line for each.
std::string lines_of(const std::vector<Change>& changes, std::initializer_list<OnResume> rules) {
  std::string lines;
  for (const Change& change : changes) {
    if (std::ranges::find(rules, change.rule) != rules.end()) {
      lines += "  " + change.text + '\n';
    }
  }
  return lines;
}

/// "key = value" for each kept option that a resume could also have changed.
std::vector<std::string> describe_kept_options(Configuration& configuration) {
  std::vector<std::string> lines;
  for (const auto& [key, placed] : configuration.options()) {
    const std::string& name = placed.option->name();
    if (is_kept(placed.options->origin(name)) && !placed.options->is_derived(name) &&
        placed.option->on_resume() != OnResume::fixed) {
      lines.push_back(std::format("{} = {}", key, placed.options->value(name).to_toml()));
    }
  }
  return lines;
}

}  // namespace

AcceptedChanges check_changes(const SavedRun& saved, Configuration& configuration,
                              const RunLength& length, const std::string& data_fingerprint) {
  using enum OnResume;
  const Options& run = configuration.core("run");
  std::vector<Change> changes;
  bool alter_the_past = data_fingerprint != saved.record.data_fingerprint;
  for (const OptionChange& option :
       configuration.changes_since(with_moved_paths(saved.settings, run.string("dir")))) {
    changes.push_back(in_context(option, saved, configuration));
    alter_the_past = alter_the_past || alters_the_past(option.key, changes.back().rule);
  }
  if (data_fingerprint != saved.record.data_fingerprint) {
    changes.push_back({"the training data has changed", guarded});
  }

  const int64_t step = saved.record.progress.step;
  const auto refusal = [&](std::string_view state, const std::string& lines,
                           std::string_view other_remedy) {
    return Refusal(
        std::format("the run in {} is at step {}, {}:\n"
                    "{}To start again, choose another run.dir or delete that folder. To resume, {}",
                    run.string("dir"), step, state, lines, other_remedy));
  };
  const std::string unaccepted = run.boolean("accept_changes") ? "" : lines_of(changes, {guarded});
  if (const std::string lines = lines_of(changes, {fixed}); !lines.empty()) {
    throw refusal("and cannot resume with these changes", lines, "undo them");
  }
  if (const std::string lines = lines_of(changes, {applies, guarded});
      !lines.empty() && length.has_ended(step, saved.record.evaluation)) {
    throw refusal("with nothing left to train, so these changes would have no effect", lines,
                  length.how_to_extend(step) +
                      (unaccepted.empty() ? "" : " and set run.accept_changes=true"));
  }
  if (!unaccepted.empty()) {
    throw refusal("and these changes would make it another run", unaccepted,
                  "set run.accept_changes=true");
  }

  std::vector<std::string> texts(changes.size());
  std::ranges::transform(changes, texts.begin(), &Change::text);
  if (const std::vector<std::string> kept = describe_kept_options(configuration); !kept.empty()) {
    texts.push_back(std::format("{}: {}", kept_origin, sdk::join(kept, ", ")));
  }
  return {texts, alter_the_past};
}

}  // namespace trainer
