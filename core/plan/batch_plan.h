#pragma once

#include <cstdint>
#include <map>

#include "plan/run_length.h"
#include "state/run_state.h"

namespace trainer {

class Mesh;

/// Which rows the steps after some progress take, and which of them are this worker's.
class BatchPlan {
 public:
  struct Share {
    int64_t first_row = 0;
    int64_t sequences = 0;
    /// With the rows of padding that keep it in step with the other workers; at least 1.
    int64_t padded_sequences = 0;
  };

  /// `length` is null for a command that does not train.
  BatchPlan(Configuration& configuration, const Mesh& mesh, const RunLength* length,
            const Progress& progress);

  /// Of all workers.
  const BatchSizes& sizes() const { return sizes_; }
  int64_t first_sequence_of(int64_t step) const;
  Share my_share_of(int64_t step) const;

 private:
  const Mesh* mesh_;
  BatchSizes sizes_;
  int64_t step_;
  int64_t next_row_;
  /// By step: the rows that have been passed over up to and before it.
  std::map<int64_t, int64_t> skipped_so_far_;
};

}  // namespace trainer
