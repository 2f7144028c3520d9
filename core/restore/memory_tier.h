#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/staging.h>

namespace trainer {

constexpr std::string_view memory_tier = "memory";

/// Snapshots of this worker's slices, in host memory. They outlive the model that they were taken
/// of.
class MemoryTier {
 public:
  /// Oldest first.
  std::vector<int64_t> steps() const;

  /// In place of those from this step on, and of the oldest if there would be more than `most`.
  void take(int64_t step, StateTree state, size_t most);
  /// Valid until the next `take`.
  std::unique_ptr<CheckpointReader> open(int64_t step) const;

 private:
  struct Snapshot {
    int64_t step = 0;
    StateTree state;
    sdk::Staging memory;
  };

  std::deque<Snapshot> snapshots_;
};

}  // namespace trainer
