// Training steps that a device has recorded, such as CUDA graphs, and replays at little cost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/device_queue.h>

namespace trainer {

class Assembly;
class Group;
class World;

struct RecordedStep {
  DeviceQueue::Action gradients;
  DeviceQueue::Action update;
  /// A replay reads its batch from the first, and writes the step's numbers to the second.
  at::Tensor tables;
  at::Tensor numbers;
  /// What its collectives send from this worker.
  size_t sent_bytes = 0;
};

/// Holds a recording for each shape of a step. NCCL needs all workers to record a step together and
/// to replay it together, so they all make the same calls, and agree on every decision.
class StepRecordings {
 public:
  /// It must repeat on all workers or on none. It is empty if the step is like no other.
  using Shape = std::vector<int64_t>;

  StepRecordings(Assembly& assembly, bool runs_ahead);

  /// Returns null if the step has to run op by op, and then makes room for that.
  const RecordedStep* choose(const Shape& shape);

  bool wants_more() const { return queue_ != nullptr && steps_.size() < most_recordings; }

  /// Records the two halves of a step without running them. If any device declines, none is wanted
  /// any more. `numbers` is looked at after the update.
  void record(const Shape& shape, RecordedStep step, const at::Tensor& numbers);

  void drop();

 private:
  static constexpr size_t most_recordings = 64;

  bool anywhere(bool here) const;
  void give_up();

  World* world_;
  Group* hosts_;
  /// Null if no step is to be recorded.
  DeviceQueue* queue_;
  std::map<Shape, RecordedStep> steps_;
};

}  // namespace trainer
