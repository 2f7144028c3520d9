// Collectives that take part in autograd, for layers under tensor, context or expert parallelism.
#pragma once

#include <trainer/api/tensor/group.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {

/// For an input that every worker has, and uses with its own part of a weight: it stays as it is,
/// and its gradient is summed over the workers.
at::Tensor enter_parts(const at::Tensor& input, Group& workers);

/// The reverse: sums the workers' results, in the memory of `part`, and hands the gradient to each.
at::Tensor sum_parts(const at::Tensor& part, Group& workers);

/// Gathers whole sequences [B, T, C] from each worker's spans [B × spans, the span's T, C].
at::Tensor join_spans(const at::Tensor& spans, const RowCut& cut);

/// Sends each worker so many of the `rows` [R, C], by rank, and gives those that it `receives`.
at::Tensor exchange_rows(const at::Tensor& rows, const std::vector<int64_t>& sends,
                         const std::vector<int64_t>& receives, Group& workers);

/// Runs `op` for a head whose vocabulary is split over the workers. They exchange four numbers a
/// token, and no logits. Its input comes through `enter_parts`.
LinearCrossEntropy::Result split_cross_entropy(const LinearCrossEntropy& op, const OpTable& ops,
                                               Group& workers);

}  // namespace trainer::sdk
