// Divides sequences of unequal lengths among the workers, and among a worker's micro-batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace trainer {

struct SequenceWork {
  int64_t tokens = 0;
  double flops = 0;
};

struct Division {
  int workers = 1;
  int rank = 0;
  /// So many neighbouring workers exchange weights or tokens, and need as many micro-batches each.
  int in_step = 1;
  /// The most tokens in a micro-batch. No sequence has more.
  int64_t token_budget = 0;
  int64_t least_micro_batches = 1;
};

/// The indexes of the sequences in each of a worker's micro-batches, of which some may be empty.
using MicroBatches = std::vector<std::vector<size_t>>;

/// Returns those of the workers that are in step with this one, by rank. Workers get nearly equal
/// FLOPs, and micro-batches nearly equal tokens.
std::vector<MicroBatches> divide_sequences(std::span<const SequenceWork> sequences,
                                           const Division& division);

}  // namespace trainer
