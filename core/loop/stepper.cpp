#include "loop/stepper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/random.h>
#include <trainer/api/trace.h>

#include "config/recovery.h"
#include "inspect/non_finite.h"
#include "mesh/agree.h"
#include "observe/events.h"
#include "plan/transfer.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {
namespace {

size_t batches_in_stock(const Assembly& assembly, const BatchPlan& plan) {
  const int64_t most_sequences = plan.my_share_of(plan.sizes().ramp_steps() + 1).padded_sequences;
  return steps_read_ahead(most_sequences * assembly.sequence_length());
}

StepControl make_control(const Assembly& assembly, const Progress& progress) {
  const Options& optimizer = assembly.configuration().core("optimizer");
  const Options& run = assembly.configuration().core("run");
  return {{.scaling = assembly.loss_scaling(),
           .clip_norm = optimizer.real("clip_norm"),
           .clip_value = optimizer.real("clip_value"),
           .check_loss = run.boolean("check_loss") || rolls_back(run),
           .optimizer_lead = progress.optimizer_updates - progress.updates,
           .scheduled_values = std::ssize(assembly.updater().schedule(0))},
          assembly.backend().device(),
          progress.updates,
          assembly.loss_scaling().resume(progress.scaler)};
}

/// It has 40 bits, so that the sum over 8192 workers is exact.
double hash_of(const std::vector<int64_t>& shape, int rank) {
  uint64_t hash = random::derive(0, rank);
  for (const int64_t size : shape) {
    hash = random::derive(hash, size);
  }
  return static_cast<double>(hash >> 24U);
}

bool gradients_may_change_state(const Assembly& assembly) {
  const std::vector<StateArray> arrays = assembly.state_arrays();
  return std::ranges::any_of(assembly.transforms().members(), [&](const Transforms::Member& one) {
    const auto is_its_own = [&](const StateArray& array) {
      return std::ranges::mismatch(one.root, array.path).in1 == one.root.end();
    };
    return one.transform->as<Replayable>() == nullptr &&
           (one.transform->as<Stateful>() != nullptr || std::ranges::any_of(arrays, is_its_own));
  });
}

}  // namespace

Stepper::Stepper(Assembly& assembly, const Dataset& training, const Progress& progress,
                 ObjectiveRunner* objective)
    : assembly_(assembly),
      training_(training),
      objective_(objective),
      network_(assembly.network()),
      updater_(assembly.updater()),
      transforms_(assembly.transforms()),
      parameters_(network_.trainable_parameters()),
      sign_steps_(parameters_),
      queue_(assembly.backend().as<DeviceQueue>()),
      runs_ahead_(queue_ != nullptr && transforms_.are_replayable() &&
                  !assembly.world().is_elastic() && updater_.is_replayable()),
      deciding_changes_state_(runs_ahead_ || gradients_may_change_state(assembly)),
      logs_norms_(assembly.configuration().core("log").boolean("norms")),
      plan_(assembly.steps_after(progress)),
      reader_(assembly.reader_of(
          training, assembly.configuration().core("data").integer("micro_batch_size"))),
      joined_reader_(assembly.joined_reader_of(training, reader_.setup().micro_batch_size)),
      known_updates_(progress.updates),
      control_(make_control(assembly, progress)),
      totals_(network_, assembly.mesh(), device()),
      counts_{.step = progress.step},
      update_{.ops = &network_.ops()},
      recordings_(assembly, runs_ahead_),
      // `trainer check` takes a step even where the run has ended. An objective's batch may
      // depend on the weights, so it is not read ahead.
      inputs_([this, first = progress.step + 1](int64_t index) { return read_step(first + index); },
              objective != nullptr
                  ? 0
                  : std::max<int64_t>(1, assembly.length().last_step() - progress.step),
              batches_in_stock(assembly, plan_)) {
  if (queue_ == nullptr) {
    return;
  }
  queue_->mark()();  // An initial save must find the state at rest.
  if (!runs_ahead_) {
    log::info(
        "each step waits for the device, since the optimizer, a transform or elastic.enabled "
        "needs that");
  }
}

c10::Device Stepper::device() const {
  return assembly_.backend().device();
}

LocalBatch Stepper::read_step(int64_t step) const {
  if (objective_ != nullptr) {
    return objective_->read({&training_, plan_.first_sequence_of(step), plan_.sizes().of(step)},
                            step);
  }
  if (joined_reader_) {
    return joined_reader_->read(plan_.first_sequence_of(step), plan_.sizes().of(step), step);
  }
  const BatchPlan::Share share = plan_.my_share_of(step);
  return reader_.read(share.first_row, share.sequences, step, share.padded_sequences);
}

void Stepper::take_batch() {
  const TraceSpan span("rows");
  const Stopwatch waiting;
  batch_ = objective_ != nullptr ? read_step(counts_.step + 1) : inputs_.next();
  const double data_seconds = objective_ != nullptr ? 0 : waiting.seconds();
  sent_before_step_ = assembly_.world().bytes_sent();
  // The mean loss needs the targets of all workers before the backward pass, and a recording serves
  // only if the shapes of all repeat.
  std::array sums{static_cast<double>(batch_.tokens),
                  static_cast<double>(batch_.targets),
                  batch_.weight,
                  batch_.flops,
                  hash_of(batch_.shape, assembly_.batch_readers().rank()),
                  batch_.shape.empty() ? 1.0 : 0.0};
  sum_numbers(assembly_.batch_readers(), sums);
  const int64_t step = counts_.step + 1;
  counts_ = {.step = step,
             .first_row = plan_.first_sequence_of(step),
             .rows = plan_.sizes().of(step),
             .tokens = static_cast<int64_t>(sums[0]),
             .targets = static_cast<int64_t>(sums[1]),
             .weight = sums[2],
             .flops = sums[3],
             .data_seconds = data_seconds};
  if (queue_ == nullptr) {
    tables_ = batch_.tables;
    return;
  }
  if (assembly_.matmul_of(step) != assembly_.matmul_of(step - 1)) {
    drop_recordings();
  }
  shape_ = batch_.shape;
  sums[5] > 0 ? shape_.clear() : shape_.push_back(static_cast<int64_t>(sums[4]));
  recorded_ = recordings_.choose(shape_);
  tables_ = recorded_ != nullptr
                ? recorded_->tables
                : batch_.tables.new_empty(batch_.tables.sizes(), at::device(device()));
  queue_copy(batch_.tables, tables_);
}

void Stepper::queue_gradients(bool is_watched) {
  is_watched_ = is_watched;
  const std::vector<double> now = updater_.schedule(known_updates_);
  control_.plan({counts_.weight,
                 known_updates_,
                 {now, pending_.empty() ? now : updater_.schedule(known_updates_ + 1)}});
  if (is_watched) {
    drop_recordings();
  }
  recorded_ != nullptr ? recorded_->gradients() : accumulate_gradients();
}

void Stepper::decide() {
  if (recorded_ != nullptr) {
    return;  // The recorded update begins with the decision.
  }
  judge();
  if (runs_ahead_) {
    return;
  }
  skips_ = std::exchange(update_.skip, {}).item<bool>();
  // The optimizer must not look at the weights before those transforms have changed them.
  if (!skips_ && !transforms_.surround_updates()) {
    prepare();
  }
  if (queue_ != nullptr && assembly_.world().is_elastic()) {
    queue_->mark()();  // The optimizer may have had collectives of its own.
  }
  if (queue_ != nullptr && assembly_.world().has_failed()) {
    throw Error("another worker has failed");  // The collectives that this aborted leave garbage.
  }
}

void Stepper::apply() {
  if (recorded_ != nullptr) {
    recorded_->update();
    numbers_ = recorded_->numbers;
    network_.mark_updated();
  } else if (!skips_) {
    update_weights(/*is_prepared=*/!runs_ahead_ && !transforms_.surround_updates());
  }
  counts_.sent_bytes = assembly_.world().bytes_sent() - sent_before_step_ +
                       (recorded_ != nullptr ? recorded_->sent_bytes : 0);
  Pending pending{.result = counts_,
                  .numbers = host_buffer(numbers_.numel(), at::kDouble, device()),
                  .metric_names = totals_.metric_names(),
                  .is_replayed = recorded_ != nullptr};
  queue_copy(numbers_, pending.numbers);
  if (queue_ != nullptr) {
    pending.wait = queue_->mark();
  }
  pending_.push_back(std::move(pending));
  // The shapes of a ramp of the batch size do not come back.
  if (recorded_ == nullptr && recordings_.wants_more() && !is_watched_ &&
      counts_.step > plan_.sizes().ramp_steps()) {
    record();
  }
}

StepResult Stepper::take_result() {
  Pending pending = std::move(pending_.front());
  pending_.pop_front();
  if (pending.wait) {
    pending.is_replayed ? assembly_.world().wait_for_device(pending.wait) : pending.wait();
  }
  const std::span<const double> numbers(pending.numbers.const_data_ptr<double>(),
                                        pending.numbers.numel());
  StepResult& result = pending.result;
  result.verdict = Verdict::read(numbers.first<Verdict::numbers>());
  known_updates_ += result.verdict.applied ? 1 : 0;
  size_t next = Verdict::numbers;
  for (const std::string& name : pending.metric_names) {
    result.metrics[name] = numbers[next++];
  }
  for (const Parameter* parameter : totals_.parameters()) {
    if (!std::isfinite(numbers[next++]) && result.non_finite_gradient.empty()) {
      result.non_finite_gradient = parameter->name();
    }
  }
  if (logs_norms_) {
    const auto weights = numbers.end() - std::ssize(totals_.parameters());
    result.squared_gradients.assign(weights - std::ssize(totals_.parameters()), weights);
    result.squared_weights.assign(weights, numbers.end());
  }
  return std::move(result);
}

StepResult Stepper::take_whole_step() {
  take_batch();
  queue_gradients();
  decide();
  apply();
  return take_result();
}

std::string Stepper::locate_fault(const StepResult& result) {
  drop_recordings();
  return locate_non_finite(assembly_, plan_.my_share_of(result.step).first_row, [&] {
    const LocalBatch local_batch = read_step(result.step);
    const double factor = result.verdict.loss_scale / std::max(result.weight, 1e-30);
    const at::Tensor tables = local_batch.tables.to(device());
    network_.compute_gradients(assembly_.my_micro_batches(local_batch, tables),
                               tables.new_full({}, factor, at::kFloat),
                               assembly_.matmul_of(result.step));
  });
}

void Stepper::accumulate_gradients() {
  metrics_ =
      network_.compute_gradients(assembly_.my_micro_batches(batch_, tables_),
                                 control_.loss_gradient(), assembly_.matmul_of(counts_.step));
  for (const auto& [name, sum] : batch_.metrics) {
    const at::Tensor known = tables_.new_full({}, sum, at::kFloat);
    metrics_[name] = metrics_[name].defined() ? metrics_[name].add(known) : known;
  }
}

void Stepper::judge() {
  sign_steps_.take_gradients();
  if (!transforms_.members().empty()) {
    control_.unscale(parameters_);
    transforms_.transform_gradients(counts_.step);
  }
  // Autograd's bookkeeping would take longer than the arithmetic on these few numbers.
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  Tensors norms{network_.squared_gradient_norms()};
  if (logs_norms_) {
    norms.push_back(network_.squared_weight_norms());
  }
  const at::Tensor totals = totals_.sum(metrics_, norms);
  squared_norms_ =
      totals.narrow(0, std::ssize(totals_.metric_names()), std::ssize(totals_.parameters()));
  numbers_ =
      at::cat({control_.judge(at::stack({totals[0], squared_norms_.sum()}), update_), totals});
}

void Stepper::prepare() {
  control_.clip_values(parameters_, update_);
  updater_.prepare(update_, control_.scheduled(), squared_norms_);
}

void Stepper::update_weights(bool is_prepared) {
  transforms_.around(counts_.step, [&] {
    if (!is_prepared) {
      prepare();
    }
    updater_.apply();
    sign_steps_.apply(update_.skip);
  });
}

// The step is recorded straight after another, when the backend's caches are stale. An evaluation
// in between would refresh them, and a recording made then would never refresh them itself.
void Stepper::record() {
  const auto update = [&] {
    judge();
    update_weights(/*is_prepared=*/false);
  };
  recordings_.record(shape_, {[&] { accumulate_gradients(); }, update, tables_}, numbers_);
  network_.mark_updated();
}

// A step that runs op by op may not fit beside the recordings.
void Stepper::drop_recordings() {
  recorded_ = nullptr;
  recordings_.drop();
}

}  // namespace trainer
