#include "restore/memory_tier.h"

#include <algorithm>
#include <map>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>

namespace trainer {
namespace {

class SnapshotReader final : public CheckpointReader {
 public:
  explicit SnapshotReader(const StateTree& state) : state_(&state) {
    for (const StateArray& array : state.arrays) {
      listing_.push_back({array.path, array.dtype, array.shape});
      slices_[array.path] = &array;
    }
  }

  const std::vector<StoredArray>& arrays() const override { return listing_; }
  const StateScalars& scalars() const override { return state_->scalars; }
  const CheckpointFacts& facts() const override { return facts_; }
  std::vector<Slice> held(const StoredArray& array) const override {
    return {slices_.at(array.path)->slice};
  }

  void read_all(std::span<const ArrayRead> reads) override {
    for (const ArrayRead& read : reads) {
      const StateArray& array = *slices_.at(read.path);
      sdk::copy_overlap(array.slice, sdk::bytes_of(array), read.slice, read.destination,
                        array.dtype);
    }
  }

 private:
  const StateTree* state_;
  std::vector<StoredArray> listing_;
  std::map<StatePath, const StateArray*> slices_;
  CheckpointFacts facts_{.is_partial = true};
};

}  // namespace

std::vector<int64_t> MemoryTier::steps() const {
  std::vector<int64_t> steps(snapshots_.size());
  std::ranges::transform(snapshots_, steps.begin(), &Snapshot::step);
  return steps;
}

void MemoryTier::take(int64_t step, StateTree state, size_t most) {
  Snapshot snapshot{.step = step, .state = std::move(state)};
  for (; !snapshots_.empty() && snapshots_.back().step >= step; snapshots_.pop_back()) {
    snapshot.memory = std::move(snapshots_.back().memory);
  }
  for (; snapshots_.size() >= most; snapshots_.pop_front()) {
    snapshot.memory = std::move(snapshots_.front().memory);
  }
  std::erase_if(snapshot.state.arrays, [](const StateArray& array) { return array.bytes() == 0; });
  for (StateArray& array : snapshot.state.arrays) {
    array.is_duplicate = false;  // The worker that has the original may be the one that is lost.
  }
  snapshot.memory.take_in(snapshot.state, sdk::Staging::Copy::all_arrays);
  snapshots_.push_back(std::move(snapshot));
}

std::unique_ptr<CheckpointReader> MemoryTier::open(int64_t step) const {
  const auto found = std::ranges::find(snapshots_, step, &Snapshot::step);
  return found == snapshots_.end() ? nullptr : std::make_unique<SnapshotReader>(found->state);
}

}  // namespace trainer
