#include "loop/stepper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <trainer/api/log.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/transform.h>

#include "loop/network.h"
#include "loop/prefetcher.h"
#include "loop/rows.h"
#include "loop/step_totals.h"
#include "loop/transfer.h"
#include "mesh/agree.h"

namespace trainer {
namespace {

Prefetcher<Rows> prefetch(const Assembly& assembly, const Dataset& training,
                          const Progress& progress) {
  const Options& data = assembly.configuration().core("data");
  const int64_t batch = data.integer("batch_size");
  const RowReader reader(training, assembly, data.integer("micro_batch_size"));
  const int64_t share = batch / assembly.mesh().row_shares();
  const int64_t first = progress.next_row + (share * assembly.mesh().row_share());
  const auto make = [=](int64_t index) {
    return reader.read(first + (index * batch), share, progress.step + 1 + index);
  };
  const int64_t steps = assembly.configuration().core("run").integer("steps") - progress.step;
  return {make, steps, static_cast<size_t>(steps_read_ahead(share * assembly.sequence_length()))};
}

StepControl make_control(const Assembly& assembly, const Progress& progress) {
  const Options& optimizer = assembly.configuration().core("optimizer");
  return {{.scaling = assembly.loss_scaling(),
           .clip_norm = optimizer.real("clip_norm"),
           .clip_value = optimizer.real("clip_value"),
           .check_loss = assembly.configuration().core("run").boolean("check_loss"),
           .optimizer_lead = progress.optimizer_updates - progress.updates},
          assembly.backend().device(),
          progress.updates,
          assembly.loss_scaling().resume(progress.scaler)};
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
};

}  // namespace

class Stepper::Work {
 public:
  Work(Assembly& assembly, const Dataset& training, const Progress& progress)
      : assembly_(assembly),
        network_(assembly.network()),
        parameters_(network_.trainable_parameters()),
        queue_(assembly.backend().as<DeviceQueue>()),
        runs_ahead_(queue_ != nullptr && assembly.transforms().empty() &&
                    assembly.optimizer().as<Replayable>() != nullptr),
        may_record_(runs_ahead_ && assembly.model().as<Replayable>() != nullptr &&
                    assembly.world().workers() == 1),
        batch_size_(assembly.configuration().core("data").integer("batch_size")),
        step_(progress.step),
        next_row_(progress.next_row),
        known_updates_(progress.updates),
        control_(make_control(assembly, progress)),
        totals_(network_, assembly.mesh(), device()),
        update_{.ops = &network_.ops()},
        inputs_(prefetch(assembly, training, progress)) {
    if (queue_ == nullptr) {
      return;
    }
    queue_->mark()();  // An initial save must find the state at rest.
    if (!runs_ahead_) {
      log::info("each step waits for the device, since the optimizer or a transform needs that");
    }
  }

  void queue_gradients() {
    rows_ = inputs_.next();
    count_rows();
    if (queue_ == nullptr) {
      tables_ = rows_.tables;
    } else {
      // A recording reads the same memory every time.
      if (!tables_.defined()) {
        tables_ = rows_.tables.new_empty(rows_.tables.sizes(), at::device(device()));
      }
      queue_copy(rows_.tables, tables_);
    }
    const double rate = learning_rate(known_updates_);
    control_.plan({counts_.weight,
                   known_updates_,
                   {rate, pending_.empty() ? rate : learning_rate(known_updates_ + 1)}});

    // Packed documents change the shapes from step to step.
    if (rows_.is_packed()) {
      may_record_ = false;
      drop_recording();
    }
    recording_ ? recording_->gradients() : accumulate_gradients();
  }

  void queue_update() {
    Pending pending{.result = counts_};
    if (recording_) {
      recording_->update();
      network_.mark_weights_written();
    } else if (runs_ahead_) {
      update_on_device();
    } else {
      update_on_host();
    }
    pending.metric_names = totals_.metric_names();
    pending.numbers = host_buffer(numbers_.numel(), at::kDouble, device());
    queue_copy(numbers_, pending.numbers);
    if (queue_ != nullptr) {
      pending.wait = queue_->mark();
    }
    pending_.push_back(std::move(pending));
    if (std::exchange(may_record_, false)) {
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
    return std::move(result);
  }

 private:
  c10::Device device() const { return assembly_.backend().device(); }

  double learning_rate(int64_t applied) const {
    return assembly_.scheduler().value(applied, assembly_.optimizer().base_learning_rate());
  }

  // The mean loss needs the targets of all workers before the backward pass.
  void count_rows() {
    std::array sums{static_cast<double>(rows_.tokens), static_cast<double>(rows_.targets),
                    rows_.weight};
    sum_numbers(assembly_.row_readers(), sums);
    counts_ = {.step = ++step_,
               .first_row = std::exchange(next_row_, next_row_ + batch_size_),
               .rows = batch_size_,
               .tokens = static_cast<int64_t>(sums[0]),
               .targets = static_cast<int64_t>(sums[1]),
               .weight = sums[2]};
  }

  void accumulate_gradients() {
    std::vector<Batch> batches = rows_.micro_batches(tables_);
    for (Batch& batch : batches) {
      batch = assembly_.my_spans_of(batch);
    }
    metrics_ = network_.compute_gradients(batches, control_.loss_gradient());
  }

  void judge() {
    const at::Tensor totals = totals_.sum(metrics_, network_.squared_gradient_norms());
    const at::Tensor squared_norm = totals.slice(0, std::ssize(totals_.metric_names())).sum();
    numbers_ = at::cat({control_.judge(at::stack({totals[0], squared_norm}), update_), totals});
  }

  void apply() {
    control_.clip_values(parameters_, update_);
    network_.update(assembly_.optimizer(), update_);
  }

  void update_on_device() {
    judge();
    apply();
  }

  void update_on_host() {
    const TransformStep step{.step = step_, .seed = assembly_.seed()};
    if (!assembly_.transforms().empty()) {
      control_.unscale(parameters_);
    }
    for (const auto& transform : assembly_.transforms()) {
      transform->transform_gradients(step);
    }
    judge();
    if (std::exchange(update_.skip, {}).item<bool>()) {
      return;
    }
    apply();
    for (const auto& transform : assembly_.transforms()) {
      transform->transform_weights(step);
    }
  }

  // Straight after a step, the backend's caches are as stale as they will be before any other; an
  // evaluation in between would freshen them, and the recording would then never do so.
  void record() {
    Recording recording{queue_->record([&] { accumulate_gradients(); })};
    if (recording.gradients) {
      recording.update = queue_->record([&] { update_on_device(); });
    }
    if (recording.update) {
      recording_ = std::move(recording);
    }
    network_.mark_weights_written();
  }

  void drop_recording() {
    if (recording_) {
      queue_->mark()();
      recording_.reset();
    }
  }

  Assembly& assembly_;
  Network& network_;
  std::vector<Parameter*> parameters_;
  DeviceQueue* queue_;
  /// Whether the device alone decides on an update, so that the host need not wait for it.
  bool runs_ahead_;
  bool may_record_;
  int64_t batch_size_;
  int64_t step_;
  int64_t next_row_;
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
  at::Tensor numbers_;
  std::optional<Recording> recording_;

  std::deque<Pending> pending_;
  Prefetcher<Rows> inputs_;
};

Stepper::Stepper(Assembly& assembly, const Dataset& training, const Progress& progress)
    : work_(std::make_unique<Work>(assembly, training, progress)) {}

Stepper::~Stepper() = default;

void Stepper::queue_gradients() {
  work_->queue_gradients();
}

void Stepper::queue_update() {
  work_->queue_update();
}

bool Stepper::has_result(bool all) const {
  return work_->has_result(all);
}

StepResult Stepper::take_result() {
  return work_->take_result();
}

}  // namespace trainer
