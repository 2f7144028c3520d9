// Which sequences each of a run's coming steps takes, and which of them are this worker's.
#pragma once

#include <cstdint>
#include <map>

#include "plan/run_length.h"
#include "state/run_state.h"

namespace trainer {

class Mesh;

class BatchPlan {
 public:
  struct Share {
    int64_t first_row = 0;
    int64_t sequences = 0;
    /// Includes the padding that keeps this worker in step with the others. It is at least 1.
    int64_t padded_sequences = 0;
  };

  /// `length` is null for a command that does not train.
  BatchPlan(Configuration& configuration, const Mesh& mesh, const RunLength* length,
            const Progress& progress);

  /// Returns the global batch sizes, over all workers.
  const BatchSizes& sizes() const { return sizes_; }
  int64_t first_sequence_of(int64_t step) const;
  Share my_share_of(int64_t step) const;

 private:
  const Mesh* mesh_;
  BatchSizes sizes_;
  int64_t step_;
  int64_t next_row_;
  /// For each step, the number of sequences skipped up to and including that step.
  std::map<int64_t, int64_t> skipped_so_far_;
};

}  // namespace trainer
