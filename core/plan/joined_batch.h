// Reads micro-batches that hold no padding, since their sequences are joined end to end.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/balance.h"
#include "plan/local_batch.h"

namespace trainer {

/// Any thread may use it.
class JoinedReader {
 public:
  struct Setup {
    /// The reader sets the token budget, and the least number of micro-batches.
    Division division;
    /// The stages of a pipeline need several micro-batches, however few tokens there are.
    bool is_pipelined = false;
    /// Rounds the micro-batches up to a few sizes, so that recorded steps can be replayed.
    bool wants_few_shapes = false;
    /// Computes the beginning that documents share once, unless it wants few shapes or has spans.
    bool shares_prefixes = false;
    /// As in RowCut.
    Group* context_workers = nullptr;
    std::vector<int64_t> span_order;
  };

  JoinedReader(const BatchReader& sequences, Setup setup)
      : sequences_(sequences), setup_(std::move(setup)) {}

  /// Returns this worker's share of these sequences, which are those of all workers.
  LocalBatch read(int64_t first, int64_t count, int64_t step) const {
    return read_bundles(first, std::vector<int64_t>(count, 1), step);
  }
  /// The same for runs of sequences of these sizes, each of which stays in one micro-batch.
  LocalBatch read_bundles(int64_t first, std::span<const int64_t> bundles, int64_t step) const;

 private:
  BatchReader sequences_;
  Setup setup_;
};

}  // namespace trainer
