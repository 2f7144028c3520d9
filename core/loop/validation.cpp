#include "loop/validation.h"

#include <cmath>
#include <optional>

#include <trainer/api/trace.h>

#include "loop/evaluation.h"

namespace trainer {

bool Validation::run() const {
  const int64_t step = job_.record->progress.step;
  // An evaluation that is longer than the time limit would otherwise hold the run up for ever.
  const bool ignores_clock = step == first_step_;
  const auto interrupted = [&] {
    return job_.agree({.stop = ignores_clock ? job_.stop->signalled() : job_.stop->arrived()}).stop;
  };
  const TraceSpan span("evaluation");
  std::optional<Event> event;
  const auto evaluate_once = [&] {
    event = evaluate(*job_.assembly, job_.objective, job_.validation_set, job_.tasks, step,
                     interrupted);
    return event.has_value();
  };
  debugger_.watch_evaluation(step, evaluate_once);
  if (!event) {
    return false;
  }
  // The evaluation before the first step is a baseline. It neither is the best nor ends the run.
  const bool is_initial = step == job_.record->progress.first_step;
  if (is_initial) {
    event->with("initial", true);
  }
  job_.journal->note_result(*event, true);
  guard_.check_evaluation((*event)["loss"].real(), evaluate_once);
  for (const auto& [name, value] : event->fields()) {
    if (!is_initial && is_metric(name, value) && std::isfinite(value.real())) {
      job_.record->evaluation[name] = value.real();
    }
  }
  return true;
}

}  // namespace trainer
