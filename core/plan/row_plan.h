#pragma once

#include <cstdint>
#include <map>

#include "loop/assembly.h"
#include "plan/batch_sizes.h"

namespace trainer {

/// Which rows the steps after some progress take, and which of them are this worker's.
class RowPlan {
 public:
  struct Share {
    int64_t first_row = 0;
    int64_t rows = 0;
    /// With the rows of padding that keep it in step with the other workers; at least 1.
    int64_t padded_rows = 0;
  };

  RowPlan(const Assembly& assembly, const Progress& progress);

  /// Of all workers.
  const BatchSizes& sizes() const { return sizes_; }
  int64_t first_row_of(int64_t step) const;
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
