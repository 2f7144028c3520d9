// Sequences that are generated side by side, with their KV cache.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <trainer/api/tensor/pass.h>

namespace trainer {

struct CachedSequences {
  /// The first axis of its entries follows `members`.
  KeyValueCache cache;
  /// The indexes of their requests.
  std::vector<size_t> members;

  /// The last sequence takes its place, so that the others need no copy.
  void remove(size_t place);
  static CachedSequences joined(std::span<CachedSequences> parts);
};

}  // namespace trainer
