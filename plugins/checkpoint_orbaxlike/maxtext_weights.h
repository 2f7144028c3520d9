// Where each weight of a Llama lies in MaxText's arrays.
#pragma once

#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::orbax::maxtext {

/// A decoder, and how MaxText stores it.
struct StoredDecoder {
  sdk::DecoderSpec spec;
  /// All layers share their arrays, stacked along axis 1.
  bool scanned = false;
  bool rotates_pairs = false;
  /// Our weights are multiplied by these, since MaxText lacks our model's multipliers.
  double query_gain = 1;
  double last_norm_gain = 1;
};

/// The arrays that are shaped like the weights: those themselves, or one of their moments.
struct Family {
  StatePath our_root;
  StatePath their_root;
  /// If a weight is multiplied by a factor, these arrays are multiplied by this power of it.
  int power = 1;
};

/// Maps our arrays to MaxText's.
std::vector<sdk::TensorMapping> mappings_of(const StoredDecoder& decoder, const Family& family);

/// The shape of MaxText's array that the mapping leads to.
Shape their_shape(const sdk::TensorMapping& mapping, const StoredDecoder& decoder);

}  // namespace trainer::orbax::maxtext
