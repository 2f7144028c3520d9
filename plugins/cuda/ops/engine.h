// What the ops share. All of this folder is ATen and kernel calls, and runs on any device.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/backward.h>
#include <trainer/sdk/ops/fused.h>

#include "../kernels/kernels.h"
#include "documents.h"

namespace trainer::cuda {

class MatmulTuner;

using Tensors = std::vector<at::Tensor>;

/// What the start-up check switches on, one by one.
enum class Part {
  // In ATen.
  products,
  chunked_head,
  library_attention,
  cached_attention,
  documents_in_spans,
  documents_without_flash,
  flash_windows,
  flash_sinks,
  // Our kernels.
  column_sums,
  dropout,
  norm,
  norm_from_output,
  activation,
  join_heads,
  head_norms,
  cross_entropy,
  one_pass_cross_entropy,
  capped_cross_entropy,
  embedding,
  adamw,
  compact_adamw,
  weighted_sums,
  unpack,
  fp8,
};

/// Hands something that one op has computed from a tensor to the next op that gets that tensor.
class Offer {
 public:
  void make(const at::Tensor& subject, at::Tensor computed) {
    subject_ = subject;
    version_ = subject._version();
    computed_ = std::move(computed);
  }

  /// Undefined unless the last offer was for this very tensor.
  at::Tensor take(const at::Tensor& subject) {
    at::Tensor computed = std::exchange(computed_, {});
    const bool matches = std::exchange(subject_, {}).is_same(subject);
    return matches && subject._version() == version_ ? computed : at::Tensor();
  }

 private:
  at::Tensor subject_;
  int64_t version_ = 0;
  at::Tensor computed_;
};

struct Engine {
  bool has(Part part) const { return parts.contains(part); }
  bool takes_documents(at::ScalarType dtype, int64_t head_dim, const at::Tensor& starts) const {
    return documents != nullptr && flash_takes(dtype, head_dim) && sdk::is_dense(starts, at::kInt);
  }

  Kernels kernels;
  const OpTable* ops = nullptr;
  std::set<Part> parts;
  /// Attention over more scores than this leaves its dropout to the library's kernel.
  int64_t most_exact_dropout_scores = INT64_MAX;
  bool may_use_cudnn = false;
  /// The GPU has FlashAttention.
  bool has_flash = false;
  /// LibTorch has a kernel for grouped matmuls in bf16 on this GPU.
  bool has_grouped_kernel = false;
  /// The GPU has fp8 matmuls.
  bool has_fp8 = false;
  /// Where neither of these serves, documents are kept apart by an attention mask.
  DocumentKernel documents = nullptr;
  DocumentKernel documents_without_flash = efficient_documents;
  /// Null where `documents` is.
  FlashPasses flash_passes;

  /// A layer with fewer inputs or outputs goes without fp8. The log names the first that does.
  int64_t least_fp8_width = 0;
  bool has_left_out_fp8 = false;

  /// The only sequence length that cuDNN gets, since it takes up to a second to plan each.
  std::optional<int64_t> cudnn_tokens;
  /// If set, how an op has used a host value that varies between steps, which a CUDA graph would
  /// freeze.
  const char* why_unrecordable = nullptr;
  /// A kernel that writes a gradient can sum its columns too, for the bias of the layer before.
  Offer column_sums;
  /// A matmul can also give the GELU of its result.
  Offer gelu;
  /// Null if every matmul takes the plain call.
  MatmulTuner* tuner = nullptr;
};

void provide_linear(OpTable& ops, Engine& engine);
void provide_head(OpTable& ops, Engine& engine);
void provide_attention(OpTable& ops, Engine& engine);
void provide_span_attention(OpTable& ops, Engine& engine);
void provide_cached_attention(OpTable& ops, Engine& engine);
void provide_gated_delta(OpTable& ops, Engine& engine);
void provide_experts(OpTable& ops, Engine& engine);
void provide_layer_ops(OpTable& ops, Engine& engine);
void provide_update_ops(OpTable& ops, Engine& engine);

inline void provide_all(OpTable& ops, Engine& engine) {
  engine.ops = &ops;
  provide_linear(ops, engine);
  provide_head(ops, engine);
  provide_attention(ops, engine);
  provide_span_attention(ops, engine);
  provide_cached_attention(ops, engine);
  provide_gated_delta(ops, engine);
  provide_experts(ops, engine);
  provide_layer_ops(ops, engine);
  provide_update_ops(ops, engine);
}

}  // namespace trainer::cuda
