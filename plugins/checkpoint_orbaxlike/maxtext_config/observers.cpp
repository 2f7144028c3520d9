#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

void translate_profiler(Translation& keys, int64_t steps_done) {
  const int64_t skipped = keys.integer("skip_first_n_steps_for_profiler", 1) == 0
                              ? 0
                              : take_count(keys, "skip_first_n_steps_for_profiler", 1);
  // MaxText counts from the step that it resumes at, and from 0.
  keys.set("profile.first", steps_done + skipped + 1, "profiler, skip_first_n_steps_for_profiler");
  keys.set("profile.steps", take_count(keys, "profiler_steps", 5), "profiler_steps");
  if (const int64_t period = keys.integer("profile_periodically_period", -1); period > 0) {
    keys.set("profile.every", period, "profile_periodically_period");
  }
  keys.set("profile.all_workers", keys.boolean("upload_all_profiler_results", false),
           "upload_all_profiler_results");
  if (keys.text("profiler") == "nsys") {
    keys.set("profile.wait_for_device", false, "profiler");
  }
}

}  // namespace

void translate_observers(Translation& keys, int64_t steps_done) {
  keys.set("log.every", take_count(keys, "log_period", 100), "log_period");
  keys.set("log.tensorboard", keys.boolean("enable_tensorboard", true), "enable_tensorboard");
  if (keys.boolean("record_internal_nn_metrics", false)) {
    keys.set("debug.statistics", true, "record_internal_nn_metrics");
  }
  const bool stops_at_nan = keys.boolean("abort_on_nan_loss", true);
  if (!keys.boolean("abort_on_inf_loss", true) && !stops_at_nan) {
    keys.set("run.check_loss", false, "abort_on_nan_loss, abort_on_inf_loss");
  }
  if (!keys.text("profiler").empty()) {
    translate_profiler(keys, steps_done);
  }
  keys.pass_over(
      "skip_first_n_steps_for_profiler profiler_steps profile_periodically_period "
      "upload_all_profiler_results",
      "The profiler is off");
}

}  // namespace trainer::orbax::maxtext_config
