// Lays the sequences of an objective out as this worker's micro-batches.
#pragma once

#include <span>
#include <vector>

#include <trainer/api/tensor/model.h>

#include "assembly/assembly.h"

namespace trainer {

struct BatchLayout {
  /// The models that will compute them.
  std::vector<const ModelGraph*> graphs;
  /// In the groups of sequences that stay together.
  int64_t micro_batch_size = 1;
  int64_t together = 1;
  /// For the random keys.
  int64_t step = 0;
};

/// Each takes the sequences of all workers. These are some of a data set.
LocalBatch lay_out_rows(const Assembly& assembly, const Dataset& data, int64_t first, int64_t count,
                        const BatchLayout& layout);
/// These are numbered from 0. Neighbours with one prompt share a micro-batch if there is room, so
/// that it is computed once.
LocalBatch lay_out_sequences(const Assembly& assembly, std::span<const TokenSequence> sequences,
                             const BatchLayout& layout);

}  // namespace trainer
