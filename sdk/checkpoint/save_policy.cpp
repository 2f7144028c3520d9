#include <trainer/sdk/checkpoint/save_policy.h>

namespace trainer::sdk {

void SavePolicy::declare_options(Options& options) {
  options.declare("every", OptionType::integer, "Save at each multiple of this step; 0 for at none")
      .at_least(0)
      .on_resume(OnResume::harmless);
  options.declare("every_seconds", OptionType::real, "Save once the last checkpoint is this old")
      .above(0)
      .by_default_from("600 if there is no `every`")
      .on_resume(OnResume::harmless);
  options.declare("initial", OptionType::boolean, "Save before the first step")
      .by_default(false)
      .on_resume(OnResume::harmless);
  options.declare("final", OptionType::boolean, "Save after the last step")
      .by_default(true)
      .on_resume(OnResume::harmless);
}

SavePolicy SavePolicy::from(Options& options) {
  SavePolicy policy{.at_start = options.boolean("initial"), .at_end = options.boolean("final")};
  if (options.has("every")) {
    policy.every = options.integer("every");
  } else {
    options.resolve("every_seconds", 600.0);
  }
  if (options.has("every_seconds")) {
    policy.every_seconds = options.real("every_seconds");
  }
  return policy;
}

bool SavePolicy::wants(const SaveMoment& moment, double unsaved_seconds) const {
  if (moment.preempted || (moment.finished && at_end)) {
    return true;
  }
  if (moment.step == 0) {
    return at_start;
  }
  return (every > 0 && moment.step % every == 0) ||
         (every_seconds && unsaved_seconds >= *every_seconds);
}

}  // namespace trainer::sdk
