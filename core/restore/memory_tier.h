// Snapshots of this worker's slices in host memory, which outlive the model they were taken of.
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

class MemoryTier {
 public:
  /// Lists the snapshots' steps, oldest first.
  std::vector<int64_t> steps() const;

  /// Replaces the snapshots from this step on, and the oldest if there would be more than `most`.
  void take(int64_t step, StateTree state, size_t most);
  /// The reader is valid until the next `take`.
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
