#include <trainer/sdk/checkpoint/save_policy.h>

#include <algorithm>

namespace trainer::sdk {

void SavePolicy::declare_options(Options& options) {
  options.declare("every", OptionType::integer, "Save at each multiple of this step; 0 for at none")
      .at_least(0)
      .on_resume(OnResume::harmless);
  options.declare("every_seconds", OptionType::real, "Save once the last checkpoint is this old")
      .above(0)
      .by_default_from("600, unless there is `every` or `continuous`")
      .on_resume(OnResume::harmless);
  options.declare("at_steps", OptionType::integer, "Also save at these steps")
      .list()
      .at_least(0)
      .on_resume(OnResume::harmless);
  options.declare("continuous", OptionType::boolean, "Save whenever no save is under way")
      .by_default(false)
      .on_resume(OnResume::harmless);
  options.declare("initial", OptionType::boolean, "Save before the first step")
      .by_default(false)
      .on_resume(OnResume::harmless);
  options.declare("final", OptionType::boolean, "Save after the last step")
      .by_default(true)
      .on_resume(OnResume::harmless);
}

SavePolicy SavePolicy::from(Options& options) {
  SavePolicy policy{.continuous = options.boolean("continuous"),
                    .at_start = options.boolean("initial"),
                    .at_end = options.boolean("final")};
  if (options.has("every")) {
    policy.every = options.integer("every");
  } else if (!policy.continuous) {
    options.resolve("every_seconds", 600.0);
  }
  if (options.has("every_seconds")) {
    policy.every_seconds = options.real("every_seconds");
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

bool SavePolicy::names_step_in(int64_t after, int64_t last) const {
  const auto listed = steps.upper_bound(after);
  return (listed != steps.end() && *listed <= last) ||
         (every > 0 && last / every > std::max<int64_t>(after, 0) / every);
}

}  // namespace trainer::sdk
