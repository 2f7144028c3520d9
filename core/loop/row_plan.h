#pragma once

#include <cstdint>
#include <map>

#include "loop/assembly.h"

namespace trainer {

/// Which rows the steps after some progress take, and which of them are this worker's.
class RowPlan {
 public:
  RowPlan(const Assembly& assembly, const Progress& progress);

  /// Of all workers, in one step.
  int64_t rows() const { return rows_; }
  int64_t first_row_of(int64_t step) const;

  /// Within a step's rows.
  int64_t my_offset() const { return my_offset_; }
  int64_t my_rows() const { return my_rows_; }

 private:
  int64_t step_;
  int64_t next_row_;
  int64_t rows_;
  int64_t my_offset_;
  int64_t my_rows_;
  /// By step: how many steps' worth of rows have been passed over up to and before it.
  std::map<int64_t, int64_t> skipped_so_far_;
};

}  // namespace trainer
