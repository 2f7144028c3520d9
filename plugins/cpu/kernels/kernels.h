// The CPU kernels, which take plain pointers and are compiled once for each instruction set. Each
// spreads its work over the threads and sums in a fixed order. Their formulas use B sequences of T
// tokens (BT in all), C channels, a vocabulary of V, H query heads and G key-value heads of D
// channels, and dx for the gradient of x. `rows` and `row_keys` count the batch's sequences.
#pragma once

#include <cstdint>
#include <span>

#include <trainer/sdk/ops/activation_kind.h>
#include <trainer/sdk/ops/rounding_noise.h>

#include "../int8_matrix.h"
#include "../matrix.h"

namespace trainer::cpu {

/// A dropout mask. Nothing is dropped if `row_keys` is null.
struct Mask {
  const int64_t* row_keys = nullptr;
  uint64_t site_key = 0;
  double probability = 0;
};

struct NormCall {
  int64_t tokens = 0;
  int64_t tokens_per_row = 0;
  int64_t width = 0;
  /// LayerNorm subtracts the mean; RMSNorm does not.
  bool centred = false;
  float eps = 0;
  const float* weight = nullptr;
  Mask branch_dropout;
  /// The residual plus the branch; without a branch, the residual itself.
  float* sum = nullptr;
  /// [BT, 2]: the mean and the inverse standard deviation.
  float* statistics = nullptr;
};

struct NormForward {
  const float* residual = nullptr;
  Values branch;
  const float* bias = nullptr;
  Values normed;
};

/// Where a parameter's gradient goes; it has no data if none is wanted.
struct GradientSum {
  float* data = nullptr;
  bool accumulate = false;
};

struct NormBackward {
  Values normed_gradient;
  /// May be null, or the same as `residual_gradient`.
  const float* sum_gradient = nullptr;
  float* residual_gradient = nullptr;
  /// It has no data if it would equal `residual_gradient`.
  Values branch_gradient;
  GradientSum weight_gradient;
  GradientSum bias_gradient;
};

using Function = sdk::ActivationKind;

struct ActivationCall {
  Function function = Function::gelu;
  bool gated = false;
  int64_t tokens = 0;
  /// The channels of the output; a gated input has twice as many.
  int64_t width = 0;
  Values input;
};

/// Queries, keys and values, or their gradients.
struct Qkv {
  /// [B, T, (H + 2G) D]: queries, keys and values. With `queries_apart` it is [B, T, 2G D].
  Values joined;
  /// The queries that attend, if they are not in `joined`.
  Values queries_apart;
};

/// Tokens that attend only to each other.
struct Document {
  /// Where it begins among the BT tokens.
  int64_t first_token = 0;
  int64_t tokens = 0;
  /// Its tokens that attend. `output`, `log_sums` and `queries_apart` hold only such tokens, and
  /// have the first of them at `first_output`.
  int64_t first_query = 0;
  int64_t end_query = 0;
  int64_t first_output = 0;
  /// For dropout: the index of its key, and where it begins in its own sequence.
  int64_t key = 0;
  int64_t offset = 0;

  int64_t queries() const { return end_query - first_query; }
};

struct AttentionCall {
  std::span<const Document> documents;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  /// Multiplies the scores.
  float scale = 0;
  /// A query sees at most so many keys. It is no larger than the tokens of a sequence.
  int64_t window = 0;
  /// 0 for none.
  float softcap = 0;
  /// [H], or null.
  const float* sinks = nullptr;
  /// Whether its matmuls take bf16 operands, which needs AVX512_BF16 and an even `head_dim`.
  bool in_bf16 = false;
  Qkv qkv;
  /// [positions, rotary_dim], for the first channels of each head.
  const float* rotary = nullptr;
  int64_t rotary_dim = 0;
  const int64_t* positions = nullptr;
  /// It is a mask of [H, sequence_length, sequence_length] probabilities.
  Mask dropout;
  int64_t sequence_length = 0;
  Values output;
  /// [H, queries] for each document: the base-2 logarithm of each softmax's denominator.
  float* log_sums = nullptr;
};

/// RMSNorm on the queries and on the keys of `qkv` [BT, queries + 2 keys], in runs of channels.
struct HeadNormCall {
  struct Part {
    int64_t channels = 0;
    int64_t run = 0;
    /// [run]
    const float* weight = nullptr;
    /// Only for the backward pass.
    GradientSum weight_gradient;
  };

  Values qkv;
  int64_t tokens = 0;
  Part queries;
  Part keys;
  float eps = 0;
};

struct ConvolutionCall {
  int64_t tokens = 0;
  int64_t tokens_per_row = 0;
  /// May be null.
  const int64_t* segments = nullptr;
  int64_t channels = 0;
  int64_t taps = 0;
  Values input;
  /// [taps, C], the transpose of the op's.
  const float* weight = nullptr;
};

/// See sdk::DeltaRule.
struct DeltaCall {
  std::span<const Document> documents;
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  float eps = 0;
  Values qkv;
  const float* log_decays = nullptr;
  const float* betas = nullptr;
};

struct DeltaGradients {
  Values output;
  Values qkv;
  float* log_decays = nullptr;
  float* betas = nullptr;
};

/// The KV cache: [B, 2G, capacity, D], in the type of the call's queries.
struct KeyValues {
  Values values;
  int64_t capacity = 0;
  /// The number of tokens that are cached already.
  int64_t earlier = 0;
  /// If not null, that number for each sequence.
  const int64_t* lengths = nullptr;
};

struct CrossEntropyCall {
  Matrix logits;
  const int64_t* targets = nullptr;
  const float* weights = nullptr;
  /// Results for each token, times its weight. `correct` may be null.
  float* losses = nullptr;
  float* correct = nullptr;
  /// If not null, this is dloss, and the logits are replaced by their gradients.
  const float* loss_gradient = nullptr;
  /// 0 for none.
  float softcap = 0;
};

/// See sdk::LogitDivergence.
struct DivergenceCall {
  Matrix logits;
  Matrix teacher_logits;
  const float* weights = nullptr;
  float beta = 0;
  float temperature = 1;
  float* losses = nullptr;
  /// If not null, this is dloss, and the logits are replaced by their gradients.
  const float* loss_gradient = nullptr;
};

/// Row `ids[token]` of a table with `rows` rows.
struct Lookup {
  const int64_t* ids = nullptr;
  int64_t tokens = 0;
  int64_t rows = 0;
  int64_t width = 0;
};

/// See sdk::Noise. The key has the number of the update in it.
struct Noise {
  bool is_on = false;
  uint64_t key = 0;
  int64_t first = 0;
};

/// Its matrices have one shape, and any of the types of sdk::Stored.
struct AdamWPiece {
  Matrix weights;
  Matrix gradients;
  Matrix exp_avg;
  Matrix exp_avg_sq;
  Noise noise;
  /// 1 - learning rate × weight decay.
  float shrink;
};

struct AdamWCall {
  std::span<const AdamWPiece> pieces;
  double beta1 = 0;
  double beta2 = 0;
  float eps = 0;
  float gradient_multiplier = 0;
  float step_size = 0;
  float inverse_root_correction = 0;
};

/// See sdk::WeightedSums.
struct WeightedSumPiece {
  Matrix target;
  Matrix first;
  /// It may have no data.
  Matrix second;
  float first_factor;
  float second_factor;
  Noise noise;
  sdk::NoiseFor use;
};

/// On `count` contiguous square matrices, of which only the lower triangles are read.
struct MirrorCall {
  int64_t count = 0;
  int64_t size = 0;
  /// These two have one type, and may be the same.
  Values result;
  Values first;
  float first_factor = 1;
  /// May be null.
  const float* second = nullptr;
  float second_factor = 0;
  float diagonal = 0;
};

/// Each token's term for its target in a matmul of the logits' gradients: `factors[token]` times a
/// row of `from` is added to a row of `to`. One of them has a row for each token, and the other for
/// each target.
struct TargetTerms {
  std::span<const int64_t> targets;
  const float* factors = nullptr;
  Matrix from;
  Matrix to;
  bool to_targets = false;
};

struct MaskPiece {
  float* values;
  const bool* kept;
  /// What the other elements become; null for zeros.
  const float* others;
  int64_t count;
};

struct MicroscaleCall {
  /// fp32, and contiguous.
  Matrix values;
  float* result = nullptr;
  int mantissa_bits = 0;
  int least_exponent = 0;
  int most_exponent = 0;
  float largest = 0;
};

/// The routes of a mixture of experts: each token has `active` rows of `width` values.
struct RoutesCall {
  int64_t tokens = 0;
  int64_t active = 0;
  int64_t width = 0;
  /// [tokens, active]: each route's row, and its gate. Without gates, all are 1.
  const int64_t* rows = nullptr;
  const float* gates = nullptr;
};

struct Kernels {
  const char* name;
  /// The left operand is fp32, or with AVX512_BF16 also bf16. The right one has any type that a
  /// weight can have, and the result is fp32 or bf16.
  void (*multiply)(const Matmul&);
  /// The same for many that do not depend on one another.
  void (*multiply_all)(std::span<const Matmul>);
  /// For a result of one row, of the left operand's type. The right operand is column-major.
  void (*multiply_vector)(const Matmul&);
  void (*quantize)(std::span<const Quantization>, Int8Method);
  /// They do not depend on one another.
  void (*multiply_int8)(std::span<const Int8Matmul>, Int8Method);
  void (*scale_sums)(const ScaledSums&);
  void (*mirror)(const MirrorCall&);
  /// Both matrices must have a column step of 1. The first may be a packed weight.
  void (*convert)(const Matrix& from, const Matrix& to);
  void (*sum_columns)(const Matrix&, GradientSum);
  void (*dropout)(const Mask&, const Matrix& from, Values to);
  void (*look_up)(const Lookup&, const float* table, float* result, bool accumulate);
  void (*look_up_backward)(const Lookup&, const float* result_gradient, GradientSum table);
  void (*norm)(const NormCall&, const NormForward&);
  void (*norm_backward)(const NormCall&, const NormBackward&);
  void (*activate)(const ActivationCall&, Values output);
  /// Without a gate, the two gradients may be the same memory.
  void (*activate_backward)(const ActivationCall&, Values output_gradient, Values input_gradient);
  void (*attend)(const AttentionCall&);
  void (*attend_backward)(const AttentionCall&, Values output_gradient, Qkv qkv_gradient);
  /// Each sequence is one document, all of which attends. There is no dropout and no `log_sums`.
  /// The second needs the new tokens in the cache.
  void (*add_to_cache)(const AttentionCall&, const KeyValues&);
  void (*attend_cached)(const AttentionCall&, const KeyValues&);
  void (*sink_gradients)(const AttentionCall&, Values output_gradient, float* gradients);
  void (*norm_heads)(const HeadNormCall&, Values output);
  /// It turns the output's gradient into the input's.
  void (*norm_heads_backward)(const HeadNormCall&, Values gradient);
  void (*convolve)(const ConvolutionCall&, Values output);
  void (*convolve_backward)(const ConvolutionCall&, Values output_gradient, Values input_gradient,
                            float* weight_gradient);
  /// `states` is null, or has one for each document.
  void (*delta_rule)(const DeltaCall&, Values output, float* states);
  void (*delta_rule_backward)(const DeltaCall&, const DeltaGradients&);
  void (*spread)(const RoutesCall&, Values of_tokens, Values of_rows);
  void (*combine)(const RoutesCall&, Values of_rows, Values of_tokens);
  void (*gate_gradients)(const RoutesCall&, Values of_rows, Values token_gradient, float* result);
  void (*cross_entropy)(const CrossEntropyCall&);
  void (*divergence)(const DivergenceCall&);
  /// Moves each row's element at its target to `taken`, and leaves a zero.
  void (*take_targets)(const Matrix&, const int64_t* targets, float* taken);
  void (*add_target_terms)(const TargetTerms&);
  /// Each piece is one row, in fp32 or bf16.
  void (*squared_norms)(std::span<const Matrix> pieces, float* sums);
  void (*adamw)(const AdamWCall&);
  void (*weighted_sums)(std::span<const WeightedSumPiece>);
  void (*apply_masks)(std::span<const MaskPiece>);
  void (*microscale)(const MicroscaleCall&);
};

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace trainer::cpu
