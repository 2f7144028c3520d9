#include "assembly/example_defaults.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/run_length.h"

namespace trainer {

bool resolve_example_defaults(Configuration& configuration, ExampleSource& source,
                              const DataSetup& setup, int context_workers, bool trains) {
  Options& run = configuration.core("run");
  Options& data = configuration.core("data");
  Options& eval = configuration.core("eval");
  const bool may_grow = !data.was_set("sequence_length") ||
                        data.origin("sequence_length") == origin_of_inherited_length;
  if (!run.boolean("fit_examples") || (!may_grow && !run.has("init_from"))) {
    return false;
  }
  // Context parallelism cuts a sequence into spans. A round length suits the mesh of a resume too.
  constexpr int64_t round_length = 16;
  const int64_t spans = context_workers > 1 ? 2 * context_workers : 1;
  const bool asks_for_evaluation =
      RunLength::evaluates_on_the_way(eval) || eval.value("initial") == Value(true) ||
      eval.has("target_loss") || !eval.tables("task").empty() || !eval.is("batches", "all");
  const ExampleSource::Fit fit = source.fit_examples(
      {.setup = setup,
       .most_length =
           std::max(setup.sequence_length, may_grow ? setup.context_length / spans * spans : 0),
       .multiple = std::lcm(spans, round_length),
       .trains = trains,
       .may_train_on_all = run.has("init_from") && !asks_for_evaluation});
  if (fit.sequence_length != setup.sequence_length) {
    data.set("sequence_length", fit.sequence_length, "the longest example");
  }
  if (!run.has("init_from") || !fit.trains_on_examples) {
    return false;
  }
  if (!run.has("steps") && !run.has("more_steps") && !run.has("tokens")) {
    run.resolve("epochs", 3.0);
  }
  if (fit.has_validation_set) {
    eval.resolve("every", "epoch");
    eval.resolve("initial", RunLength::evaluates_on_the_way(eval));
  }
  return true;
}

void resolve_log_period(Options& log, int64_t steps) {
  constexpr double lines = 20;
  const int64_t period = std::max<int64_t>(1, std::llround(static_cast<double>(steps) / lines));
  if (!log.was_set("every") && period < log.integer("every")) {
    log.set("every", period, "the length of the run");
  }
}

}  // namespace trainer
