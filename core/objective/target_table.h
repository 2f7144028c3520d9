// Moves numbers between the tokens of a ModelHead and a table with a row for each sequence.
#pragma once

#include <cstdint>
#include <span>

#include <trainer/api/tensor/pass.h>

namespace trainer {

/// The weights of the head's tokens.
at::Tensor weights_at_head(const Batch& batch);

class TargetTable {
 public:
  /// `numbers` are those of `LocalBatch`. No target lies beyond `width`.
  TargetTable(const Batch& batch, std::span<const int64_t> numbers, int64_t width);

  /// [sequences, width], with 0 where there is no target. Under context parallelism it has the
  /// other workers' targets too, so all of them call it.
  at::Tensor spread(const at::Tensor& of_tokens) const;
  /// The inverse, with 0 for a token that has no target.
  at::Tensor pick(const at::Tensor& table) const;

 private:
  int64_t sequences_;
  int64_t width_;
  /// Null unless the sequences are cut.
  Group* context_workers_;
  /// For each token, its element of the table, or just past the last.
  at::Tensor places_;
};

}  // namespace trainer
