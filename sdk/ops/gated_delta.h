// The ops of a gated delta layer, which has a recurrent state in place of attention. The
// conventions are those of ops.h.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace trainer::sdk {

/// y[t, c] = silu(sum over j of weight[c, j] x[t - (K - 1) + j, c])
struct CausalConvolution {
  static constexpr std::string_view id = "causal-convolution/1";
  using Result = at::Tensor;

  /// [B, T, C]
  at::Tensor input;
  /// fp32 [C, K]
  at::Tensor weight;
  /// As in Attention. What precedes a document counts as zeros.
  at::Tensor segments;

  Result reference() const;
};

struct DeltaHeads {
  int64_t key_heads = 0;
  /// A multiple of `key_heads`; neighbouring value heads share queries and keys.
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return value_heads * value_dim; }
};

/// The gated delta rule. Each value head has a state S [key_dim, value_dim], which is zero when a
/// document begins. With q and k scaled to length 1, each token does:
///   S = exp(g) S,  S = S + β k (v - kᵀ S)ᵀ,  o = qᵀ S / √key_dim
/// Gives [B, T, value_heads * value_dim].
struct DeltaRule {
  static constexpr std::string_view id = "delta-rule/1";
  using Result = at::Tensor;
  /// Added to the squared lengths of q and k.
  static constexpr double eps = 1e-6;

  /// [B, T, 2 * key_width + value_width]: queries, keys, values.
  at::Tensor qkv;
  /// g, at most 0, and β. Each is fp32 [B, T, value_heads].
  at::Tensor log_decays;
  at::Tensor betas;
  DeltaHeads heads;
  /// As in Attention.
  at::Tensor segments;
  /// To generate: fp32 [B, value_heads, key_dim, value_dim], the state before the first token,
  /// which the op replaces by that after the last. There are then no segments and no gradient.
  at::Tensor state;

  Result reference() const;
};

}  // namespace trainer::sdk
