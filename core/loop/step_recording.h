// A training step that a device has recorded, such as a CUDA graph, and replays at little cost.
#pragma once

#include <functional>

#include <trainer/api/tensor/device_queue.h>

namespace trainer {

class StepRecording {
 public:
  /// `queue` is null if the run's steps cannot be recorded.
  explicit StepRecording(DeviceQueue* queue) : queue_(queue) {}

  bool is_ready() const { return static_cast<bool>(update_); }
  bool is_wanted() const { return queue_ != nullptr && !is_ready(); }

  /// Records the two halves of a step without running them. If the device declines, none is wanted
  /// any more.
  void record(const std::function<void()>& gradients, const std::function<void()>& update) {
    gradients_ = queue_->record(gradients);
    update_ = gradients_ ? queue_->record(update) : nullptr;
    if (!is_ready()) {
      gradients_ = nullptr;
      queue_ = nullptr;
    }
  }

  void replay_gradients() const { gradients_(); }
  void replay_update() const { update_(); }

  /// A recording holds the memory of a whole step, so a step that runs op by op may not fit beside
  /// it.
  void drop() {
    if (is_ready()) {
      queue_->mark()();
      gradients_ = update_ = nullptr;
    }
  }

  void give_up() {
    drop();
    queue_ = nullptr;
  }

 private:
  DeviceQueue* queue_;
  DeviceQueue::Action gradients_;
  DeviceQueue::Action update_;
};

}  // namespace trainer
