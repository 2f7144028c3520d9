#include "loop/stepper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/trace.h>

#include "config/recovery.h"
#include "inspect/non_finite.h"
#include "loop/prefetcher.h"
#include "loop/step_totals.h"
#include "mesh/agree.h"
#include "network/network.h"
#include "observe/events.h"
#include "plan/row_plan.h"
#include "plan/rows.h"
#include "plan/run_length.h"
#include "plan/transfer.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {
namespace {

/// Gives this worker's rows of a step.
std::function<Rows(int64_t)> rows_by_step(const Assembly& assembly, const Dataset& training,
                                          const RowPlan& plan) {
  const RowReader reader = assembly.reader_of(
      training, assembly.configuration().core("data").integer("micro_batch_size"));
  return [=](int64_t step) {
    const RowPlan::Share share = plan.my_share_of(step);
    return reader.read(share.first_row, share.rows, step, share.padded_rows);
  };
}

Prefetcher<Rows> prefetch(const Assembly& assembly, const std::function<Rows(int64_t)>& rows_of,
                          const Progress& progress, const RowPlan& plan) {
  const auto make = [rows_of, first_step = progress.step + 1](int64_t index) {
    return rows_of(first_step + index);
  };
  const int64_t most_rows = plan.my_share_of(plan.sizes().ramp_steps() + 1).padded_rows;
  // A check takes a step even where the run has ended.
  return {make, std::max<int64_t>(1, assembly.length().last_step() - progress.step),
          static_cast<size_t>(steps_read_ahead(most_rows * assembly.sequence_length()))};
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

// A step whose numbers are on their way to the host.
struct Pending {
  StepResult result;
  /// The verdict, these metrics, and each gradient's squared norm.
  at::Tensor numbers;
  std::vector<std::string> metric_names;
  /// Empty if the backend has no queue.
  DeviceQueue::Action wait;
};

struct Recording {
  DeviceQueue::Action gradients;
  DeviceQueue::Action update;
  /// Where the update leaves its numbers.
  at::Tensor numbers;
};

}  // namespace

class Stepper::Work {
 public:
  Work(Assembly& assembly, const Dataset& training, const Progress& progress)
      : assembly_(assembly),
        network_(assembly.network()),
        updater_(assembly.updater()),
        transforms_(assembly.transforms()),
        parameters_(network_.trainable_parameters()),
        queue_(assembly.backend().as<DeviceQueue>()),
        runs_ahead_(queue_ != nullptr && transforms_.are_replayable() &&
                    !assembly.world().is_elastic() && updater_.is_replayable()),
        may_record_(runs_ahead_ && assembly.model().as<Replayable>() != nullptr &&
                    assembly.world().workers() == 1),
        gradients_may_change_state_(gradients_may_change_state(assembly)),
        logs_norms_(assembly.configuration().core("log").boolean("norms")),
        plan_(assembly.steps_after(progress)),
        step_(progress.step),
        known_updates_(progress.updates),
        control_(make_control(assembly, progress)),
        totals_(network_, assembly.mesh(), device()),
        update_{.ops = &network_.ops()},
        rows_of_(rows_by_step(assembly, training, plan_)),
        inputs_(prefetch(assembly, rows_of_, progress, plan_)) {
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

  void queue_gradients(bool is_watched) {
    is_watched_ = is_watched;
    take_rows();
    if (queue_ == nullptr) {
      tables_ = rows_.tables;
    } else {
      // A recording reads the same memory every time.
      if (!tables_.defined() || tables_.sizes() != rows_.tables.sizes()) {
        drop_recording();  // The last step of a run may be short.
        tables_ = rows_.tables.new_empty(rows_.tables.sizes(), at::device(device()));
      }
      queue_copy(rows_.tables, tables_);
    }
    const std::vector<double> now = updater_.schedule(known_updates_);
    control_.plan({counts_.weight,
                   known_updates_,
                   {now, pending_.empty() ? now : updater_.schedule(known_updates_ + 1)}});

    // Packed documents change the shapes from step to step.
    may_record_ = may_record_ && !rows_.is_packed();
    if (rows_.is_packed() || is_watched_) {
      drop_recording();
    }
    recording_ ? recording_->gradients() : accumulate_gradients();
  }

  void queue_update(const std::function<void()>& once_decided,
                    const std::function<void()>& before_change) {
    const TraceSpan span("update");
    Pending pending{.result = counts_};
    if (runs_ahead_ || gradients_may_change_state_) {
      before_change();
    }
    if (recording_) {
      recording_->update();
      numbers_ = recording_->numbers;
      network_.mark_updated();
    } else if (runs_ahead_) {
      update_on_device();
    } else {
      update_on_host(once_decided, before_change);
    }
    pending.metric_names = totals_.metric_names();
    pending.numbers = host_buffer(numbers_.numel(), at::kDouble, device());
    queue_copy(numbers_, pending.numbers);
    if (queue_ != nullptr) {
      pending.wait = queue_->mark();
    }
    pending_.push_back(std::move(pending));
    // A ramp changes the shapes too.
    if (step_ > plan_.sizes().ramp_steps() && !is_watched_ && may_record_ && !recording_) {
      record();
    }
  }

  bool has_result(bool all) const { return pending_.size() > (runs_ahead_ && !all ? 1 : 0); }

  StepResult take_result() {
    Pending pending = std::move(pending_.front());
    pending_.pop_front();
    if (pending.wait) {
      pending.wait();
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

  std::string locate_fault(const StepResult& result) {
    drop_recording();
    return locate_non_finite(assembly_, plan_.my_share_of(result.step).first_row, [&] {
      const Rows rows = rows_of_(result.step);
      const double factor = result.verdict.loss_scale / std::max(result.weight, 1e-30);
      const at::Tensor tables = rows.tables.to(device());
      network_.compute_gradients(batches_of(rows, tables), tables.new_full({}, factor, at::kFloat));
    });
  }

 private:
  c10::Device device() const { return assembly_.backend().device(); }

  // The mean loss needs the targets of all workers before the backward pass.
  void take_rows() {
    const TraceSpan span("rows");
    const Stopwatch waiting;
    rows_ = inputs_.next();
    const double data_seconds = waiting.seconds();
    std::array sums{static_cast<double>(rows_.tokens), static_cast<double>(rows_.targets),
                    rows_.weight};
    sum_numbers(assembly_.row_readers(), sums);
    counts_ = {.step = ++step_,
               .first_row = plan_.first_row_of(step_),
               .rows = plan_.sizes().of(step_),
               .tokens = static_cast<int64_t>(sums[0]),
               .targets = static_cast<int64_t>(sums[1]),
               .weight = sums[2],
               .data_seconds = data_seconds};
  }

  std::vector<Batch> batches_of(const Rows& rows, const at::Tensor& tables) const {
    std::vector<Batch> batches = rows.micro_batches(tables);
    for (Batch& batch : batches) {
      batch = assembly_.my_spans_of(batch);
    }
    return batches;
  }

  void accumulate_gradients() {
    metrics_ = network_.compute_gradients(batches_of(rows_, tables_), control_.loss_gradient());
  }

  void judge() {
    if (!transforms_.members().empty()) {
      control_.unscale(parameters_);
      transforms_.transform_gradients(step_);
    }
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

  void prepare() {
    control_.clip_values(parameters_, update_);
    updater_.prepare(update_, control_.scheduled(), squared_norms_);
  }

  void update_on_device() {
    judge();
    transforms_.around(step_, [&] {
      prepare();
      updater_.apply();
    });
  }

  void update_on_host(const std::function<void()>& once_decided,
                      const std::function<void()>& before_change) {
    judge();
    const bool skips = std::exchange(update_.skip, {}).item<bool>();
    // The optimizer must not look at the weights before those transforms have changed them.
    const bool prepares_late = transforms_.surround_updates();
    if (!skips && !prepares_late) {
      prepare();
    }
    if (queue_ != nullptr && assembly_.world().is_elastic()) {
      queue_->mark()();  // The optimizer may have had collectives of its own.
    }
    if (queue_ != nullptr && assembly_.world().has_failed()) {
      throw Error("another worker has failed");  // The collectives that this aborted leave garbage.
    }
    once_decided();
    if (skips) {
      return;
    }
    before_change();
    transforms_.around(step_, [&] {
      if (prepares_late) {
        prepare();
      }
      updater_.apply();
    });
  }

  // Straight after a step, the backend's caches are as stale as they will be before any other; an
  // evaluation in between would freshen them, and the recording would then never do so.
  void record() {
    Recording recording{queue_->record([&] { accumulate_gradients(); })};
    if (recording.gradients) {
      recording.update = queue_->record([&] { update_on_device(); });
    }
    may_record_ = static_cast<bool>(recording.update);
    if (may_record_) {
      recording.numbers = numbers_;
      recording_ = std::move(recording);
    }
    network_.mark_updated();
  }

  // A recording holds on to the memory of a whole pass, and another pass may not fit beside it.
  void drop_recording() {
    if (recording_) {
      queue_->mark()();
      recording_.reset();
    }
  }

  Assembly& assembly_;
  Network& network_;
  Updater& updater_;
  const Transforms& transforms_;
  std::vector<Parameter*> parameters_;
  DeviceQueue* queue_;
  /// Whether the device alone decides on an update, so that the host need not wait for it.
  bool runs_ahead_;
  bool may_record_;
  bool gradients_may_change_state_;
  bool logs_norms_;
  bool is_watched_ = false;
  RowPlan plan_;
  int64_t step_;
  int64_t known_updates_;
  StepControl control_;
  StepTotals totals_;

  /// This worker's, and what all workers' come to.
  Rows rows_;
  StepResult counts_;
  at::Tensor tables_;
  // A replay writes into the tensors that these held when it was recorded.
  MetricSums metrics_;
  Update update_;
  at::Tensor squared_norms_;
  at::Tensor numbers_;
  std::optional<Recording> recording_;

  std::deque<Pending> pending_;
  std::function<Rows(int64_t)> rows_of_;
  Prefetcher<Rows> inputs_;
};

Stepper::Stepper(Assembly& assembly, const Dataset& training, const Progress& progress)
    : work_(std::make_unique<Work>(assembly, training, progress)) {}

Stepper::~Stepper() = default;

void Stepper::queue_gradients(bool is_watched) {
  work_->queue_gradients(is_watched);
}

std::string Stepper::locate_fault(const StepResult& result) {
  return work_->locate_fault(result);
}

void Stepper::queue_update(const std::function<void()>& once_decided,
                           const std::function<void()>& before_change) {
  work_->queue_update(once_decided, before_change);
}

bool Stepper::has_result(bool all) const {
  return work_->has_result(all);
}

StepResult Stepper::take_whole_step() {
  queue_gradients();
  queue_update([] {}, [] {});
  return take_result();
}

StepResult Stepper::take_result() {
  return work_->take_result();
}

}  // namespace trainer
