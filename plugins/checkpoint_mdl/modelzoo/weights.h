// Which of Model Zoo's weights is which of ours.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>

namespace trainer::mdl::modelzoo {

constexpr int64_t most_layers = 4096;

struct Weight {
  std::string ours;
  /// Without the prefix `model.`. The first is the usual one, and any other is the same tensor.
  std::vector<std::string> theirs;
  /// Its rows are those of heads that rotary positions turn.
  bool is_rotated = false;
  bool is_norm = false;
};

/// All that a model may have, with adapters, in the order in which Model Zoo registers them.
std::vector<Weight> weights_of(int64_t layers, bool is_llama);

/// Adds an array of the view's source to it under another path. Model Zoo rotates neighbours where
/// we rotate halves, so the rows of each head of `head_dim` change places; 0 for no change.
void add_moved(sdk::Rearranged& view, const StoredArray& array, const StatePath& path,
               int64_t head_dim, bool is_for_us);

}  // namespace trainer::mdl::modelzoo
