// The arithmetic of training steps. It is queued first and read afterwards, so that a device can
// work on one step while the loop looks at the one before.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "loop/prefetcher.h"
#include "loop/step_control.h"
#include "loop/step_recordings.h"
#include "loop/step_totals.h"
#include "objective/objective_runner.h"
#include "plan/batch_plan.h"
#include "plan/joined_batch.h"
#include "update/sign_steps.h"

namespace trainer {

struct StepResult {
  int64_t step = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double weight = 0;
  double flops = 0;
  /// The time spent waiting for the step's batch.
  double data_seconds = 0;
  /// By this worker's collectives.
  size_t sent_bytes = 0;
  Verdict verdict;
  /// Sums over the weighted targets of whatever the model adds.
  std::map<std::string, double> metrics;
  /// The first parameter whose gradient is not finite; empty if there is none.
  std::string non_finite_gradient;
  /// With `log.norms`, the squared norms for each trainable parameter of the model. Those of the
  /// gradients may still include the loss scale.
  std::vector<double> squared_gradients;
  std::vector<double> squared_weights;
};

/// A step is `take_batch`, `queue_gradients`, `decide` and `apply`, which all workers call
/// together.
class Stepper {
 public:
  /// Begins to read the batches of the steps after `progress`. `objective` is null if the loss is
  /// the model's own.
  Stepper(Assembly& assembly, const Dataset& training, const Progress& progress,
          ObjectiveRunner* objective);

  /// Takes this worker's sequences of the next step, and starts to copy them to the device. If it
  /// throws an ObjectiveFailure, the step has not begun.
  void take_batch();
  /// Runs them forward and backward. The gradients are those of the mean loss over all the step's
  /// targets, however it is cut into micro-batches. It changes no state that is saved. A step that
  /// `is_watched` runs op by op, and not as a recording.
  void queue_gradients(bool is_watched = false);
  /// Transforms the gradients, and judges whether to skip the update. Afterwards the outcome needs
  /// no other worker, unless the device runs ahead of the host.
  void decide();
  /// Whether `decide` may already change state that is saved, as a transform with a state may.
  bool deciding_changes_state() const { return deciding_changes_state_; }
  /// Updates the weights unless the step is skipped, and queues its numbers for `take_result`.
  void apply();

  /// Whether a step is left to read. Unless `all` are wanted, the newest may be left running. Once
  /// all are read, the device is idle.
  bool has_result(bool all) const { return pending_.size() > (runs_ahead_ && !all ? 1 : 0); }
  /// Waits for the oldest step that is unread.
  StepResult take_result();

  /// Runs all the calls above, for a command in which nothing else reads the state.
  StepResult take_whole_step();

  /// Runs that step forward and backward again, and says where a value is first not finite; see
  /// `locate_non_finite`. Every worker calls it.
  std::string locate_fault(const StepResult& result);

 private:
  /// A step whose numbers are on their way to the host.
  struct Pending {
    StepResult result;
    /// The verdict, these metrics, and each gradient's squared norm.
    at::Tensor numbers;
    std::vector<std::string> metric_names;
    /// This is empty if the backend has no queue.
    DeviceQueue::Action wait;
    bool is_replayed = false;
  };

  c10::Device device() const;
  LocalBatch read_step(int64_t step) const;
  void accumulate_gradients();
  void judge();
  void prepare();
  void update_weights(bool is_prepared);
  void record();
  void drop_recordings();

  Assembly& assembly_;
  const Dataset& training_;
  ObjectiveRunner* objective_;
  Network& network_;
  Updater& updater_;
  const Transforms& transforms_;
  std::vector<Parameter*> parameters_;
  SignSteps sign_steps_;
  DeviceQueue* queue_;
  /// Whether the device alone decides on an update, so that the host need not wait for it.
  bool runs_ahead_;
  bool deciding_changes_state_;
  bool logs_norms_;
  BatchPlan plan_;
  BatchReader reader_;
  std::optional<JoinedReader> joined_reader_;
  int64_t known_updates_;
  StepControl control_;
  StepTotals totals_;

  // These describe the step being queued: this worker's batch, and the counts of all workers.
  LocalBatch batch_;
  StepResult counts_;
  StepRecordings::Shape shape_;
  size_t sent_before_step_ = 0;
  bool is_watched_ = false;
  bool skips_ = false;
  /// Null if the step runs op by op.
  const RecordedStep* recorded_ = nullptr;
  at::Tensor tables_;
  MetricSums metrics_;
  Update update_;
  at::Tensor squared_norms_;
  at::Tensor numbers_;
  StepRecordings recordings_;

  std::deque<Pending> pending_;
  /// This member is last, since its thread uses the others.
  Prefetcher<LocalBatch> inputs_;
};

}  // namespace trainer
