// Training steps that a device has recorded, such as CUDA graphs, and replays at little cost.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/device_queue.h>

namespace trainer {

struct RecordedStep {
  DeviceQueue::Action gradients;
  DeviceQueue::Action update;
  /// A replay reads its batch from the first, and writes the step's numbers to the second.
  at::Tensor tables;
  at::Tensor numbers;
};

/// Holds a recording for each `LocalBatch::shape`.
class StepRecordings {
 public:
  using Shape = std::vector<int64_t>;

  /// `queue` is null if the run's steps cannot be recorded.
  explicit StepRecordings(DeviceQueue* queue) : queue_(queue) {}

  /// Returns null if the step has to run op by op, and then makes room for that.
  const RecordedStep* choose(const Shape& shape) {
    if (const auto found = steps_.find(shape); found != steps_.end()) {
      return &found->second;
    }
    // The recordings hold the memory of a whole step, and this one needs as much beside it, twice
    // if it is recorded too. Steps of that size keep the device busy without recordings.
    if (shape.empty() || (!steps_.empty() && 3 * queue_->memory_use().reserved_bytes >
                                                 queue_->memory_use().total_bytes)) {
      give_up();
    }
    return nullptr;
  }

  bool wants_more() const { return queue_ != nullptr && steps_.size() < most_recordings; }

  /// Records the two halves of a step without running them. If the device declines, none is wanted
  /// any more. `numbers` is looked at after the update.
  void record(const Shape& shape, RecordedStep step, const at::Tensor& numbers) {
    step.gradients = queue_->record(step.gradients);
    step.update = step.gradients ? queue_->record(step.update) : nullptr;
    step.numbers = numbers;
    step.update ? void(steps_[shape] = std::move(step)) : give_up();
  }

  void drop() {
    if (!steps_.empty()) {
      queue_->mark()();
      steps_.clear();
    }
  }

 private:
  static constexpr size_t most_recordings = 64;

  void give_up() {
    drop();
    queue_ = nullptr;
  }

  DeviceQueue* queue_;
  std::map<Shape, RecordedStep> steps_;
};

}  // namespace trainer
