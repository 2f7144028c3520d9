// Optional interfaces that keep the host from waiting for a device.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace trainer {

/// For a backend whose tensor operations are queued, and return before they have run.
class DeviceQueue {
 public:
  static constexpr std::string_view id = "device-queue/1";
  using Action = std::function<void()>;

  struct MemoryUse {
    size_t reserved_bytes = 0;
    size_t peak_reserved_bytes = 0;
    size_t total_bytes = 0;
  };

  /// Returns a function that waits for all that has been queued until now.
  virtual Action mark() = 0;

  /// Calls `work`, which has just run once, but only records what it queues. Gives a function that
  /// queues that again, on the same memory; or an empty one if it cannot. Recordings share their
  /// working memory, so the results of one last only until another is replayed, unless that other
  /// was made straight after it.
  virtual Action record(const Action& work) = 0;

  virtual MemoryUse memory_use() const = 0;

 protected:
  ~DeviceQueue() = default;
};

/// A promise by a model, an optimizer or a transform: it queues the same operations in every step,
/// reads nothing back from the device, and takes all that varies from the tensors it is given. An
/// optimizer also honours `Update::skip`; a transform is called for a skipped update too, and
/// changes no state of its own in `transform_gradients`.
class Replayable {
 public:
  static constexpr std::string_view id = "replayable/1";

 protected:
  ~Replayable() = default;
};

}  // namespace trainer
