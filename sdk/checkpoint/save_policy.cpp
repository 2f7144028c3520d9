#include <trainer/sdk/checkpoint/save_policy.h>

#include <algorithm>

namespace trainer::sdk {
namespace {

constexpr double shortest_period_seconds = 30;
constexpr double longest_period_seconds = 600;

bool has_multiple_in(int64_t after, int64_t last, int64_t period) {
  return period > 0 && last / period > std::max<int64_t>(after, 0) / period;
}

}  // namespace

Option& declare_rule(Options& options, std::string name, OptionType type, std::string help) {
  return options.declare(std::move(name), type, std::move(help))
      .on_resume(OnResume::harmless)
      .not_for(OptionUse::converting);
}

void SavePolicy::declare_options(Options& options) {
  using enum OptionType;
  declare_rule(options, "every", integer, "Save a checkpoint every N steps; 0 turns this off")
      .words({"epoch"})
      .at_least(0)
      .in_summary();
  declare_rule(options, "every_seconds", real,
               "Save once the last checkpoint is this old; auto saves as often as 1% of the run's "
               "time allows, every 30 to 600 seconds")
      .above(0)
      .words({"auto"})
      .by_default_from("auto, unless there is `every` or `continuous`; 600 if all are kept")
      .in_summary();
  declare_rule(options, "at_steps", integer, "Also save and keep these steps").list().at_least(0);
  declare_rule(options, "continuous", boolean, "Start a new save as soon as the previous one ends")
      .by_default(false);
  declare_rule(options, "initial", boolean, "Save and keep the state before the first step")
      .by_default(false);
  declare_rule(options, "final", boolean, "Save after the last step").by_default(true);
}

SavePolicy SavePolicy::from(Options& options) {
  SavePolicy policy{.continuous = options.boolean("continuous"),
                    .at_start = options.boolean("initial"),
                    .at_end = options.boolean("final")};
  if (options.has("every")) {
    policy.every = options.is("every", "epoch") ? 0 : options.integer("every");
  } else if (!policy.continuous) {
    // Interim saves that are never deleted would fill the disk twenty times as fast.
    const bool keeps_all = options.find("keep") != nullptr && options.is("keep", "all");
    options.resolve("every_seconds", keeps_all ? Value(longest_period_seconds) : Value("auto"));
  }
  if (options.has("every_seconds")) {
    policy.saves_by_cost = options.is("every_seconds", "auto");
    policy.every_seconds =
        policy.saves_by_cost ? longest_period_seconds : options.real("every_seconds");
  }
  if (options.has("at_steps")) {
    for (const Value& step : options.value("at_steps").list()) {
      policy.steps.insert(step.integer());
    }
  }
  return policy;
}

bool SavePolicy::wants(const SaveMoment& moment, const Situation& situation) const {
  if (moment.preempted || moment.requested || (moment.finished && at_end) ||
      (situation.is_empty && at_start) || names_step_in(moment.step - 1, moment.step)) {
    return true;
  }
  return moment.step > 0 && situation.idle_seconds &&
         (continuous || (every_seconds && *situation.idle_seconds >= *every_seconds));
}

bool SavePolicy::wants_interim(double idle_seconds, double cost_seconds) const {
  return saves_by_cost &&
         idle_seconds >= std::max(shortest_period_seconds, cost_seconds / share_of_the_time);
}

bool SavePolicy::names_step_in(int64_t after, int64_t last) const {
  return names_milestone_in(after, last) || has_multiple_in(after, last, every) ||
         (ends_epoch_in && ends_epoch_in(after, last));
}

bool SavePolicy::names_milestone_in(int64_t after, int64_t last) const {
  const auto listed = steps.upper_bound(after);
  return (listed != steps.end() && *listed <= last) ||
         has_multiple_in(after, last, milestone_every);
}

}  // namespace trainer::sdk
