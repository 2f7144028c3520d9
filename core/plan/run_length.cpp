#include "plan/run_length.h"

#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/error.h>

namespace trainer {
namespace {

/// As in Model Zoo, an epoch is its whole batches. The rows left over begin the next.
int64_t rows_of_epoch(const Options& run, int64_t batch, std::optional<int64_t> data_rows) {
  if (run.has("steps_per_epoch")) {
    const int64_t most = data_rows.value_or(int64_t{1} << 60U) / batch;
    if (run.integer("steps_per_epoch") > most) {
      run.refuse("steps_per_epoch", std::format("the data holds only {} whole batches", most));
    }
    return run.integer("steps_per_epoch") * batch;
  }
  if (!data_rows) {
    throw Refusal("the data has no end, and so no epochs; set run.steps_per_epoch, or count steps");
  }
  if (*data_rows < batch) {
    throw Refusal(std::format(
        "the data has {} rows, so an epoch has no whole batch of {}; lower data.batch_size, or "
        "count steps",
        *data_rows, batch));
  }
  return *data_rows / batch * batch;
}

}  // namespace

void RunLength::resolve_default(Options& run) {
  if (!run.has("more_steps") && !run.has("epochs")) {
    run.resolve("steps", 1000);
  }
}

bool RunLength::counts_epochs(Configuration& configuration) {
  return configuration.core("run").has("epochs") || configuration.core("eval").is("every", "epoch");
}

RunLength::RunLength(Configuration& configuration, int64_t first_step,
                     std::optional<int64_t> data_rows)
    : eval_(&configuration.core("eval")),
      sizes_(configuration.core("data")),
      rows_before_(sizes_.through(first_step)) {
  const Options& run = configuration.core("run");
  if (counts_epochs(configuration)) {
    epoch_rows_ = rows_of_epoch(run, configuration.core("data").integer("batch_size"), data_rows);
  } else if (run.has("steps_per_epoch")) {
    run.refuse("steps_per_epoch", R"(it has no effect without run.epochs or eval.every = "epoch")");
  }
  if (eval_->has("target_loss") && !evaluates_on_the_way(*eval_)) {
    eval_->refuse("target_loss", "no step before the last is evaluated; set eval.every");
  }

  if (run.has("steps")) {
    end_by("steps", run.integer("steps"));
  }
  if (run.has("more_steps")) {
    end_by("more_steps", first_step + std::min(run.integer("more_steps"), INT64_MAX - first_step));
  }
  if (run.has("epochs")) {
    // The margin keeps 0.29 of 100 steps from being 28.
    const double rows = run.real("epochs") * static_cast<double>(epoch_rows_) * (1 + 1e-15);
    end_by("epochs",
           sizes_.last_step_within(rows_before_ + static_cast<int64_t>(std::min(rows, 0x1p61))));
  }
  if (last_step_ <= first_step) {
    run.refuse(limit_, limit_ == "epochs"
                           ? "that is less than one step; raise it"
                           : std::format("the run would begin at step {}, that of run.init_from, "
                                         "and this is the step at which it ends; raise it, or "
                                         "give run.more_steps in its place",
                                         first_step));
  }
}

void RunLength::end_by(const char* option, int64_t step) {
  if (step < last_step_ || limit_.empty()) {
    last_step_ = step;
    limit_ = option;
  }
}

bool RunLength::evaluates(int64_t step) const {
  if (step == last_step_ || !evaluates_on_the_way(*eval_)) {
    return step == last_step_;
  }
  if (!eval_->is("every", "epoch")) {
    return step % eval_->integer("every") == 0;
  }
  const auto epoch_of = [&](int64_t one) {
    return (sizes_.through(one) - rows_before_ - 1) / epoch_rows_;
  };
  return epoch_of(step + 1) > epoch_of(step);
}

bool RunLength::reaches_target(const std::map<std::string, double>& evaluation) const {
  return eval_->has("target_loss") && evaluation.contains("loss") &&
         evaluation.at("loss") <= eval_->real("target_loss");
}

}  // namespace trainer
