// Maps the tensors of a Model Zoo checkpoint to our weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::mdl::modelzoo {

struct Weight {
  std::string ours;
  /// Without the prefix `model.`. The first is the usual one, and any other is the same tensor.
  std::vector<std::string> theirs;
  /// It yields queries or keys that get rotary positions.
  bool is_rotated = false;
  bool is_norm = false;
  /// False for adapters, a tied head, and biases that the decoder lacks.
  bool is_declared = true;
};

/// Every tensor that the decoder's modules may have, in the order in which Model Zoo registers
/// them.
std::vector<Weight> weights_of(const sdk::DecoderSpec& spec);

/// Adds an array of the view's source to it under another path. Model Zoo rotates neighbours where
/// we rotate halves, so the rows of each head of `head_dim` change places; 0 for no change.
void add_moved(sdk::Rearranged& view, const StoredArray& array, const StatePath& path,
               int64_t head_dim, bool is_for_us);

}  // namespace trainer::mdl::modelzoo
