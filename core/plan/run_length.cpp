#include "plan/run_length.h"

#include <algorithm>
#include <format>

#include <trainer/api/error.h>

namespace trainer {
namespace {

bool states_steps_per_epoch(const Options& run) {
  return run.value("steps_per_epoch").holds<int64_t>();
}

int64_t epoch_size_of(const Options& run, int64_t batch, std::optional<int64_t> dataset_size) {
  if (states_steps_per_epoch(run)) {
    const int64_t most = dataset_size.value_or(int64_t{1} << 60U) / batch;
    if (run.integer("steps_per_epoch") > most) {
      run.refuse("steps_per_epoch", std::format("the data holds only {} whole batches", most));
    }
    return run.integer("steps_per_epoch") * batch;
  }
  if (!dataset_size) {
    throw Refusal("the data has no end, and so no epochs; set run.steps_per_epoch, or count steps");
  }
  if (run.is("steps_per_epoch", "all_data")) {
    return *dataset_size;
  }
  if (*dataset_size < batch) {
    throw Refusal(
        std::format("the data has {} sequences, so an epoch has no whole batch of {}; lower "
                    "data.batch_size, or count steps",
                    *dataset_size, batch));
  }
  return *dataset_size / batch * batch;
}

}  // namespace

void RunLength::resolve_defaults(Configuration& configuration) {
  if (Options& run = configuration.core("run");
      !run.has("more_steps") && !run.has("epochs") && !run.has("tokens")) {
    run.resolve("steps", 1000);
  }
  configuration.core("eval").resolve("every", 0);
  configuration.core("eval").resolve("initial", false);
}

bool RunLength::counts_epochs(Configuration& configuration) {
  const Options& checkpoint = *configuration.component(Kind::checkpointer).options;
  return configuration.core("run").has("epochs") ||
         configuration.core("eval").is("every", "epoch") ||
         (checkpoint.find("every") != nullptr && checkpoint.is("every", "epoch"));
}

RunLength::RunLength(Configuration& configuration, int64_t first_step,
                     std::optional<int64_t> dataset_size, int64_t rows_short)
    : eval_(&configuration.core("eval")),
      sizes_(configuration.core("data")),
      sequences_before_(sizes_.through(first_step) + rows_short) {
  const Options& run = configuration.core("run");
  if (counts_epochs(configuration)) {
    epoch_size_ =
        epoch_size_of(run, configuration.core("data").integer("batch_size"), dataset_size);
    has_whole_batches_ = !run.is("steps_per_epoch", "all_data");
  } else if (states_steps_per_epoch(run)) {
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
    end_by_epochs(run.real("epochs"));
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

void RunLength::end_by_budget(int64_t step) {
  budget_step_ = step;
  last_step_lacks_ = step < last_step_ ? 0 : last_step_lacks_;
  end_by("tokens", step);
}

void RunLength::end_by_epochs(double epochs) {
  // The margin keeps 0.29 of 100 steps from being 28.
  const double sequences = epochs * static_cast<double>(epoch_size_) * (1 + 1e-15);
  const int64_t end = sequences_before_ + static_cast<int64_t>(std::min(sequences, 0x1p61));
  const int64_t whole = sizes_.last_step_within(end);
  const bool has_short_step = !has_whole_batches_ && sizes_.through(whole) < end;
  end_by("epochs", whole + (has_short_step ? 1 : 0));
  if (has_short_step && last_step_ == whole + 1) {
    last_step_lacks_ = sizes_.through(last_step_) - end;
  }
}

int64_t RunLength::epochs_through(int64_t step) const {
  const int64_t sequences =
      has_whole_batches_ ? sizes_.through(step + 1) - 1
                         : sizes_.through(step) - (step >= last_step_ ? last_step_lacks_ : 0);
  return std::max<int64_t>(0, sequences - sequences_before_) / epoch_size_;
}

bool RunLength::ends_epoch_in(int64_t after, int64_t last) const {
  return last > 0 && epochs_through(last) > epochs_through(std::max<int64_t>(after, 0));
}

bool RunLength::evaluates(int64_t step) const {
  if (step == last_step_ || !evaluates_on_the_way(*eval_)) {
    return step == last_step_;
  }
  if (!eval_->is("every", "epoch")) {
    return step % eval_->integer("every") == 0;
  }
  return ends_epoch_in(step - 1, step);
}

bool RunLength::reaches_target(const std::map<std::string, double>& evaluation) const {
  return eval_->has("target_loss") && evaluation.contains("loss") &&
         evaluation.at("loss") <= eval_->real("target_loss");
}

}  // namespace trainer
