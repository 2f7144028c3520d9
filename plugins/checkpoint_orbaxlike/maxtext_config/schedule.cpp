#include <algorithm>
#include <string>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

constexpr const char* length_key = "learning_rate_schedule_steps";

int64_t share_of(int64_t steps, double fraction) {
  return static_cast<int64_t>(static_cast<double>(steps) * fraction);
}

/// Releases after December 2025 reach the final learning rate in the schedule's last step, and not
/// after it.
void translate_later_schedule(Translation& keys, int64_t steps, int64_t length,
                              double warmup_fraction) {
  std::string table = "scheduler.";
  if (steps > length) {
    keys.set("scheduler.name", "sequence");
    keys.set("scheduler.milestones", Value::List{length}, length_key);
    keys.set("scheduler.phase.1.name", "constant");
    keys.set("scheduler.phase.1.start", 0.0);
    table = "scheduler.phase.0.";
  }
  const int64_t warmup = share_of(length, warmup_fraction);
  std::string name = take_choice(keys, "lr_schedule_type", {{"cosine", "cosine"}, {"wsd", "wsd"}});
  double final_fraction = keys.real("learning_rate_final_fraction", 0.1);
  if (name == "wsd") {
    const int64_t decay = share_of(length, take_fraction(keys, "wsd_decay_steps_fraction", 0.1));
    const std::string shape =
        take_choice(keys, "wsd_decay_style", {{"linear", "linear"}, {"cosine", "cosine"}});
    if (warmup + decay > length) {
      keys.refuse("wsd_decay_steps_fraction",
                  "with warmup_steps_fraction it must add up to at most 1");
    } else if (decay > 1) {
      keys.set(table + "decay_steps", decay - 1, "wsd_decay_steps_fraction");
      keys.set(table + "shape", shape, "wsd_decay_style");
    } else {
      name = "cosine";
      final_fraction = 1;
    }
  }
  keys.set(table + "name", name, "lr_schedule_type");
  keys.set(table + "steps", std::max({length - 1, warmup, int64_t{1}}),
           std::string(length_key) + " - 1");
  keys.set(table + "warmup_steps", warmup, "warmup_steps_fraction");
  keys.set(table + "final_fraction", final_fraction, "learning_rate_final_fraction");
  keys.pass_over("wsd_decay_steps_fraction wsd_decay_style", "They are for another schedule");
}

}  // namespace

void translate_schedule(Translation& keys) {
  constexpr int64_t usual_steps = 150001;
  const bool has_length = keys.integer(length_key, -1) != -1;
  const char* const steps_key =
      has_length && keys.integer("steps", usual_steps) == -1 ? length_key : "steps";
  const int64_t steps = take_count(keys, steps_key, usual_steps);
  const int64_t length = has_length ? take_count(keys, length_key, steps) : steps;
  const double warmup_fraction = take_fraction(keys, "warmup_steps_fraction", 0.1);
  keys.set("run.steps", steps, steps_key);

  const std::string final_key = "cosine_learning_rate_final_fraction";
  if (keys.has("lr_schedule_type") || keys.has("learning_rate_final_fraction")) {
    if (keys.has(final_key)) {
      keys.refuse(final_key,
                  "releases of MaxText with lr_schedule_type call it learning_rate_final_fraction; "
                  "state only that");
    }
    translate_later_schedule(keys, steps, length, warmup_fraction);
    return;
  }
  keys.set("scheduler.name", "cosine");
  keys.set("scheduler.steps", length, has_length ? length_key : "steps");
  keys.set("scheduler.warmup_fraction", warmup_fraction, "warmup_steps_fraction");
  keys.set("scheduler.final_fraction", keys.real(final_key, 0.1), final_key);
  keys.set("scheduler.after", "zero", "as in MaxText");
}

}  // namespace trainer::orbax::maxtext_config
