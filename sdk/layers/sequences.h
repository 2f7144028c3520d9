// Gets whole sequences from the rows of a micro-batch, for the layers in which tokens meet.
#pragma once

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/pass.h>

namespace trainer::sdk {

/// Where documents share rows: y[t] = x[row_of_token[t]].
at::Tensor repeat_shared_rows(const at::Tensor& rows, const RowCut& cut);
/// The inverse. A repeat's output is not used, so its gradient is zero.
at::Tensor drop_repeats(const at::Tensor& tokens, const RowCut& cut);

/// The sequences [B, T, C] that `cut.segments` describes, gathered from all of its workers.
at::Tensor whole_sequences(const at::Tensor& rows, const RowCut& cut);
/// The inverse: this worker's rows of them.
at::Tensor own_rows(const at::Tensor& sequences, const RowCut& cut);

}  // namespace trainer::sdk
