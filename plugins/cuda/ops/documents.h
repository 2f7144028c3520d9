// Attention within each of many documents of different lengths, with no mask.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include <trainer/sdk/ops/ops.h>

namespace trainer::cuda {

/// A document's last query sees all its keys, the one before sees one fewer, and so on.
struct Documents {
  /// No document spans two sequences.
  sdk::SplitHeads parts;
  /// As `Batch::segment_starts`. A document may have no queries, or neither queries nor keys.
  at::Tensor query_starts;
  at::Tensor key_starts;
  double dropout = 0;
  std::optional<double> scale;
  /// No document is longer; 0 if only the sequences limit them.
  int64_t longest = 0;
  /// As in Attention. Only FlashAttention takes it.
  int64_t window = 0;

  /// The most tokens that a document may have in this part.
  int64_t most_tokens(const at::Tensor& part) const {
    return longest > 0 ? std::min(longest, part.size(2)) : part.size(2);
  }
};

/// The documents of a block whose keys begin with the sequences. `starts` are the whole sequences'.
Documents documents_in(const sdk::Attention& op, const sdk::SplitHeads& parts,
                       const sdk::ScoreBlock& block, const at::Tensor& starts);

/// Its result has the shape of the queries.
using DocumentKernel = at::Tensor (*)(const Documents&);

at::Tensor flash_documents(const Documents& documents);
/// For fp32, and for GPUs before sm_80. It needs a query for each key, and as many heads of both.
at::Tensor efficient_documents(const Documents& documents);

/// FlashAttention outside autograd, so that a caller can change what its backward pass is given.
struct FlashPasses {
  struct Output {
    at::Tensor mixed;
    /// fp32 [B, heads, T]: the logarithm of each softmax's denominator.
    at::Tensor log_sums;
    /// The kernel's own.
    at::Tensor random_state;
    at::Tensor unused;
  };

  Output (*forward)(const Documents&) = nullptr;
  sdk::SplitHeads (*backward)(const Documents&, const Output&,
                              const at::Tensor& gradient) = nullptr;
};

FlashPasses library_flash_passes();

inline bool flash_takes(at::ScalarType dtype, int64_t head_dim) {
  return dtype != at::kFloat && head_dim % 8 == 0 && head_dim <= 128;
}

}  // namespace trainer::cuda
