// The plugin on several workers, each with its slices of arrays that the test knows whole.
#pragma once

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "dice.h"
#include "storage_testing.h"
#include "thread_workers.h"
#include "under_test.h"

namespace trainer::testing {

/// By this process so far, from the disk or its cache.
inline size_t bytes_read() {
  std::string label;
  size_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  REQUIRE(label == "rchar:");
  return bytes;
}

class ShardedRun {
 public:
  ShardedRun(int count, const std::filesystem::path& run_dir, std::string_view toml = "")
      : workers(count), states(count), run_dirs(count, run_dir) {
    for (int rank = 0; rank < count; ++rank) {
      checkpointers.emplace_back(under_test().checkpointer, toml);
    }
  }

  /// Returns the worker's elements, which may be changed in place.
  std::string& hold(int rank, const StatePath& path, DType dtype, const Shape& shape,
                    const Slice& slice) {
    const auto [whole, is_new] = wholes.try_emplace(path);
    if (is_new) {
      whole->second = dice_.bytes(element_count(shape) * size_of(dtype));
      // Finite in every type.
      for (char& byte : whole->second) {
        byte &= 0x3f;
      }
    }
    std::string& elements =
        states[rank].add(path, dtype, slice.extent, cut(whole->second, shape, slice));
    states[rank].tree.arrays.back().shape = shape;
    states[rank].tree.arrays.back().slice = slice;
    return elements;
  }

  /// Worker i gets the rows from `edges[i]` to the next. Returns the elements of each.
  std::vector<std::string*> hold_rows(const StatePath& path, const Shape& edges, int64_t columns) {
    std::vector<std::string*> held;
    for (int rank = 0; rank + 1 < std::ssize(edges); ++rank) {
      held.push_back(&hold(rank, path, DType::float32, {edges.back(), columns},
                           {{edges[rank], 0}, {edges[rank + 1] - edges[rank], columns}}));
    }
    return held;
  }

  /// With no memory behind it, so that touching it would crash.
  void hold_duplicate(int rank, const StatePath& path, DType dtype, const Shape& shape) {
    states[rank].tree.arrays.push_back(
        {path, dtype, shape, Slice::whole(shape), nullptr, &host_memory(), true});
  }

  void claim(int rank, size_t total_state_bytes = 0) {
    checkpointers[rank]->claim({.run_dir = run_dirs[rank],
                                .run_id = "this-run",
                                .run_began = ToyRun::began,
                                .coordinator = workers.coordinator(rank),
                                .total_state_bytes = total_state_bytes});
  }

  void start(const std::optional<StoredCheckpoint>& restored = std::nullopt) {
    workers.run([&](int rank) {
      claim(rank);
      checkpointers[rank]->start(restored);
    });
  }

  /// By rank.
  std::vector<SaveOutcome> save(int64_t step) {
    std::vector<SaveOutcome> outcomes(states.size());
    workers.run([&](int rank) {
      checkpointers[rank]->save({.state = &states[rank].tree, .step = step, .tiers = 1});
      checkpointers[rank]->wait_durable();
      outcomes[rank] = checkpointers[rank]->take_outcomes().at(0);
    });
    return outcomes;
  }

  /// Empty if it is committed. All workers must say the same.
  doctest::String failure_of_save(int64_t step) {
    const std::vector<SaveOutcome> outcomes = save(step);
    for (const SaveOutcome& outcome : outcomes) {
      CHECK(outcome.failure == outcomes.front().failure);
    }
    return text(outcomes.front().failure);
  }

  bool is_whole(const std::filesystem::path& step) const {
    const auto reader = under_test().format->open(step);
    return reader && reader->arrays().size() == wholes.size() &&
           std::ranges::all_of(wholes, [&](const auto& whole) {
             return read_array(*reader, whole.first) == whole.second;
           });
  }

  ThreadWorkers workers;
  std::deque<OwnedState> states;
  std::vector<std::filesystem::path> run_dirs;
  std::map<StatePath, std::string> wholes;
  std::deque<Loaded<Checkpointer>> checkpointers;

 private:
  Dice dice_{17};
};

}  // namespace trainer::testing
