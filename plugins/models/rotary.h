// The cosines and sines that attention takes for rotary positions.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/pass.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::models {

/// The `rotary` argument of attention, made on first use, when the device is known.
class RotaryTable {
 public:
  RotaryTable(int64_t dim, double theta, std::optional<sdk::RopeScaling> scaling,
              int64_t sequence_length);

  const at::Tensor& for_pass(const Pass& pass);

  /// LongRoPE rotates a document by other frequencies if it is longer than this. Nothing if no
  /// sequence can be.
  std::optional<int64_t> longest_short_document() const;
  /// The batch with its positions replaced by rows of the table, where the two differ.
  Batch with_rows(const Batch& batch) const;

 private:
  at::Tensor rows_for(int64_t positions, bool is_long) const;

  int64_t dim_;
  double theta_;
  std::optional<sdk::RopeScaling> scaling_;
  int64_t sequence_length_;
  /// The rows for short documents come first, and those for long ones follow.
  at::Tensor table_;
  int64_t positions_ = 0;
};

}  // namespace trainer::models
