// Where each weight of a Llama lies in MaxText's arrays.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>

namespace trainer::orbax::maxtext {

struct Llama {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp_width = 0;
  int64_t vocab_size = 0;
  bool tied = false;
  /// All layers share their arrays, stacked along axis 1.
  bool scanned = false;
  bool rotates_pairs = false;
  /// MaxText's over ours, where its weights must make up for our model's multipliers.
  double query_gain = 1;
  double last_norm_gain = 1;
};

/// The arrays that are shaped like the weights: those themselves, or one of their moments.
struct Family {
  StatePath our_root;
  StatePath their_root;
  /// Where a weight is multiplied by a factor, these are by this power of it.
  int power = 1;
};

/// From ours to theirs.
std::vector<sdk::Link> links_of(const Llama& llama, const Family& family);

/// Of the array that the link leads to.
Shape their_shape(const sdk::Link& link, const Llama& llama);

}  // namespace trainer::orbax::maxtext
