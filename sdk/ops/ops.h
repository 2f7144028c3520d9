// The ops that models and optimizers are written against; run one with `OpTable::run`.
//
// Shapes use B sequences, T tokens each and C channels. Activations are contiguous and in the run's
// precision, unless they are said to be fp32. An op adds the gradients of its parameters into their
// handles, never waits for the device, and does not change its inputs.
//
// A new field, or a new value of an enum, that changes the result is an optional feature: list it
// in the op's `features()`, so that no backend is offered it unawares. See OpTable.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/model_head.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/api/tensor/pass.h>
#include <trainer/sdk/ops/activation_kind.h>
#include <trainer/sdk/ops/quantized.h>
#include <trainer/sdk/ops/stored.h>

namespace trainer::sdk {

/// The features of a weight in a matmul: it is packed, or it trains and has only 16 bits. The
/// gradient of the latter may be bf16.
inline constexpr std::string_view packed_weight_feature = "packed-weight";
inline constexpr std::string_view narrow_master_feature = "16-bit-master";
/// `others`, and those of this weight.
OpFeatures features_of(const Parameter& weight, OpFeatures others);

/// Which elements are dropped: a pure function of the sequence's key, the site and the element.
struct DropoutMask {
  double probability = 0;
  at::Tensor row_keys;
  uint64_t site_key = 0;
  /// `Batch::key`, for a library's kernel that can only be given a seed.
  uint64_t batch_key = 0;

  /// Inactive outside training.
  static DropoutMask at_site(std::string_view site, double probability, const Pass& pass);

  bool active() const { return probability > 0; }
  /// The mask for sequences that lack their first `elements`, an int64 scalar or [B].
  DropoutMask skipping(const at::Tensor& elements) const;
  /// In plain ATen; the first axis of `values` is the batch.
  at::Tensor apply(const at::Tensor& values) const;
  /// The same for a part of each sequence, whose elements have these int64 numbers.
  at::Tensor apply(const at::Tensor& values, const at::Tensor& index) const;
};

struct Dropout {
  static constexpr std::string_view id = "dropout/1";
  using Result = at::Tensor;

  at::Tensor input;
  DropoutMask mask;

  Result reference() const;
};

/// fp32 [B, T, C]: the rows of `table` for `tokens`, plus those of `position_table` if it is given.
struct Embedding {
  static constexpr std::string_view id = "embedding/1";
  using Result = at::Tensor;
  /// The feature of a `table` in 16 bits, as a frozen one may be.
  static constexpr std::string_view narrow_feature = "16-bit-table";

  at::Tensor tokens;
  Parameter* table = nullptr;
  at::Tensor positions;
  Parameter* position_table = nullptr;

  OpFeatures features() const;
  Result reference() const;
};

/// cap tanh(values / cap) in fp32, which bounds them smoothly. A cap of 0 leaves them alone.
at::Tensor soft_cap(const at::Tensor& values, double cap);
inline constexpr std::string_view softcap_feature = "softcap";

enum class NormKind { layer, rms };
/// The feature of a norm that adds a constant to its weight, as Gemma's adds 1.
inline constexpr std::string_view weight_offset_feature = "weight-offset";

/// Adds a branch to the fp32 residual stream, and normalises the sum.
struct AddNorm {
  static constexpr std::string_view id = "add-norm/1";
  struct Result {
    at::Tensor residual;
    at::Tensor normed;
  };

  at::Tensor residual;
  /// May be undefined.
  at::Tensor branch;
  DropoutMask branch_dropout;
  NormKind kind = NormKind::layer;
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;
  double eps = 0;
  /// The type of `normed`.
  at::ScalarType dtype = at::kFloat;
  /// A hint that the caller keeps the sum for the backward pass, and lets `normed` go.
  bool keeps_sum = false;
  double weight_offset = 0;

  OpFeatures features() const {
    return weight_offset != 0 ? OpFeatures{weight_offset_feature} : OpFeatures{};
  }
  Result reference() const;
};

/// Recomputes a tensor, with the same bits, outside autograd.
using Remake = std::function<at::Tensor()>;

/// An addend of some of a matmul's outputs, such as an adapter's: `features` [B, T, k] times the
/// transposed `weight` [those outputs, k].
struct LowRank {
  at::Tensor features;
  Parameter* weight = nullptr;
  int64_t first_output = 0;
};

/// LoRA's adapters on some of a matmul's outputs. Their features, `scale` times the matmul's own
/// input times the transposed `down`, come from one more matmul.
struct Adapters {
  /// A LowRank whose features are as many of those as it needs, from `first_feature` on.
  struct Up {
    Parameter* weight = nullptr;
    int64_t first_output = 0;
    int64_t first_feature = 0;
  };

  Parameter* down = nullptr;
  double scale = 1;
  /// Each feature serves exactly one of these.
  std::vector<Up> ups;
};

struct Linear {
  static constexpr std::string_view id = "linear/1";
  using Result = at::Tensor;
  static constexpr std::string_view adapters_feature = "adapters";

  at::Tensor input;
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;
  /// If set, the backward pass may call this instead of keeping `input`.
  Remake remake_input;
  std::vector<LowRank> addends;
  std::vector<Adapters> adapters;
  /// A hint that the result goes straight to this activation, with no gate.
  std::optional<ActivationKind> next_activation;
  /// Of the matmuls with `weight`, and not of the addends and the adapters. A backend may leave a
  /// layer in full precision if it is too small to gain.
  MatmulPrecision precision;

  OpFeatures features() const {
    return features_of(
        *weight,
        features_of(precision, adapters.empty() ? OpFeatures{} : OpFeatures{adapters_feature}));
  }
  Result reference() const;
};

/// f(x). Gated, the last axis holds a gate and then a value, and the result is f(gate) * value.
struct Activation {
  static constexpr std::string_view id = "activation/1";
  using Result = at::Tensor;

  at::Tensor input;
  ActivationKind kind = ActivationKind::gelu;
  bool gated = false;

  Result reference() const;
};

/// Says that attention's one sequence is several, joined end to end, which `segments` keeps apart.
struct JoinedSequences {
  /// The feature of dropping the probabilities that each sequence would lose by itself, when
  /// padded to `length`. The mask then has a key for each token.
  static constexpr std::string_view dropout_feature = "joined-dropout";

  /// int64 [T]: each token's index in its own sequence. Undefined if none are joined.
  at::Tensor offsets;
  /// No document is longer.
  int64_t length = 0;

  bool drops(const DropoutMask& mask) const { return offsets.defined() && mask.active(); }
};

/// RMSNorm on the queries and on the keys, before their rotation.
struct HeadNorms {
  static constexpr std::string_view feature = "head-norms";
  /// The feature of weights that are as long as all the heads, which are then normalised together.
  static constexpr std::string_view across_heads_feature = "norms-across-heads";

  /// Each is [head_dim], and each head is then normalised by itself.
  Parameter* query_weight = nullptr;
  Parameter* key_weight = nullptr;
  double eps = 0;
  double weight_offset = 0;

  OpFeatures features(int64_t head_dim) const;
};

/// Queries, keys and values, each [B, its heads, its tokens, head_dim].
using SplitHeads = std::array<at::Tensor, 3>;

/// Where some queries and keys lie in sequences of so many tokens.
struct ScoreBlock {
  int64_t tokens = 0;
  int64_t first_query = 0;
  int64_t first_key = 0;
  /// If defined, int64 [B]: each sequence's own `first_query`.
  at::Tensor first_queries;
};

/// Causal attention. Gives [B, T, heads * head_dim]. The next two ops are described by it too.
struct Attention {
  static constexpr std::string_view id = "attention/1";
  using Result = at::Tensor;
  static constexpr std::string_view window_feature = "window";
  static constexpr std::string_view sinks_feature = "sinks";
  static constexpr std::string_view partial_rotary_feature = "partial-rotary";

  /// [B, T, (heads + 2 * kv_heads) * head_dim]: queries, keys, values.
  at::Tensor qkv;
  int64_t heads = 0;
  /// Divides `heads`; neighbouring query heads share one.
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  /// fp32 [positions, R]: cosines, then sines, that rotate each pair (j, j + R / 2) of the first R
  /// channels of queries and keys. R is `head_dim`, or less as a feature. Undefined for none.
  at::Tensor rotary;
  at::Tensor positions;
  /// If defined, a token attends only within its own document, which is a run of equal ids.
  at::Tensor segments;
  /// The same runs, as in `Batch`. May be undefined.
  at::Tensor segment_starts;
  /// Applied to the probabilities [B, heads, T, T].
  DropoutMask dropout;
  /// Multiplies the scores; nothing for 1 / sqrt(head_dim).
  std::optional<double> scale;
  JoinedSequences joined;
  std::optional<HeadNorms> head_norms;
  /// A promise that nothing reads `qkv` afterwards, so that a backend may rotate it in place.
  bool may_overwrite_qkv = false;
  /// A query sees only so many keys, its own among them; 0 for no limit.
  int64_t window = 0;
  /// The `soft_cap` of the scaled scores.
  double softcap = 0;
  /// fp32 [heads], or undefined: one more score in each softmax, of a key that has no value.
  at::Tensor sinks;

  OpFeatures features() const;
  Result reference() const;

  // The steps of the reference.

  /// Normalised and rotated.
  SplitHeads split_heads(at::ScalarType dtype) const;
  /// Rotates `part` [B, its heads, its T, head_dim], whose tokens begin at `first`.
  at::Tensor rotate(const at::Tensor& part, int64_t first) const;
  /// bool, to broadcast over the block's scores: the keys that each query does not see.
  at::Tensor hidden(const SplitHeads& parts, const ScoreBlock& block) const;
  /// The block's output, shaped like its queries. It must have all the keys that they see. `drop`
  /// takes the place of the dropout, if it is set.
  at::Tensor mix(const SplitHeads& parts, const ScoreBlock& block,
                 const std::function<at::Tensor(const at::Tensor&)>& drop = {}) const;
};

/// [B, heads, T, head_dim] as [B, T, heads * head_dim].
at::Tensor merge_heads(const at::Tensor& mixed, at::ScalarType dtype);

/// The same attention for a span of each sequence's queries, under context parallelism.
/// Gives [B, the span's T, heads * head_dim].
struct SpanAttention {
  static constexpr std::string_view id = "span-attention/1";
  using Result = at::Tensor;

  /// [B, the span's T, heads * head_dim]
  at::Tensor queries;
  int64_t first_query = 0;
  /// [B, T, 2 * kv_heads * head_dim]: the keys and the values of the whole sequences.
  at::Tensor keys_values;
  /// The attention of the whole sequences, with neither `qkv` nor `head_norms`.
  Attention whole;

  OpFeatures features() const { return whole.features(); }
  Result reference() const;
  /// As in Attention. Keys and values end with the span.
  SplitHeads split_heads(at::ScalarType dtype) const;
  ScoreBlock block() const { return {keys_values.size(1), first_query}; }
};

/// Attention for tokens that follow those in a KV cache, and adds them to it. It has no gradient.
struct CachedAttention {
  static constexpr std::string_view id = "cached-attention/1";
  using Result = at::Tensor;
  static constexpr std::string_view uneven_feature = "uneven-cache";

  /// The attention of the new tokens, with neither segments nor dropout.
  Attention fresh;
  /// [B, 2 * kv_heads, at least `earlier` + T, head_dim]: the rotated keys, then the values.
  at::Tensor cache;
  /// How many tokens of each sequence the cache holds.
  int64_t earlier = 0;
  /// If defined, int64 [B]: how many it holds of each, and `earlier` is the most. What follows a
  /// shorter sequence in the cache is finite.
  at::Tensor lengths;

  OpFeatures features() const;
  Result reference() const;
  /// Adds the new tokens. Gives their queries and the keys and values of `block`.
  SplitHeads store() const;
  /// It begins with the first key that a new token sees.
  ScoreBlock block() const;
};

/// The head's matmul and the cross-entropy, as fp32 scalar sums over the weighted targets.
struct LinearCrossEntropy {
  static constexpr std::string_view id = "linear-cross-entropy/1";
  static constexpr std::string_view by_token_feature = "by-token";
  struct Result {
    at::Tensor loss;
    /// The weighted count of targets that are the argmax of their logits; undefined unless
    /// `count_correct`.
    at::Tensor correct;
  };

  at::Tensor input;
  Parameter* weight = nullptr;
  at::Tensor targets;
  at::Tensor target_weights;
  /// In training, a promise of the gradient that `loss` will get. It lets a backend finish the
  /// backward pass for each chunk of logits at once, and never hold them all.
  at::Tensor loss_gradient;
  bool count_correct = false;
  std::vector<LowRank> addends;
  /// The `soft_cap` of the logits.
  double softcap = 0;
  /// As in Linear. The gradient of each target's logit, which dwarfs the others, is not quantized.
  MatmulPrecision precision;
  /// Only outside autograd: `loss` is not summed, and has an element for each token.
  bool by_token = false;

  OpFeatures features() const;
  Result reference() const;
  /// The same sums from whole logits [B, T, vocabulary], before their cap.
  Result from_logits(const at::Tensor& logits) const;
};

/// Each token's weighted divergence from a teacher, and the gradient of its logits. It is outside
/// autograd.
struct LogitDivergence {
  static constexpr std::string_view id = "logit-divergence/1";
  struct Result {
    /// fp32 [tokens]
    at::Tensor losses;
    /// In the type of `logits`. Undefined without a `loss_gradient`.
    at::Tensor gradient;
  };

  /// [tokens, vocabulary]. A backend may turn the first into the gradient.
  at::Tensor logits;
  at::Tensor teacher_logits;
  /// fp32 [tokens]
  at::Tensor weights;
  DivergenceKind kind;
  /// The fp32 gradient that each of the losses gets, or undefined.
  at::Tensor loss_gradient;

  Result reference() const;
};

/// The sum of the squares of each of some tensors, as a float64 vector.
struct SquaredNorms {
  static constexpr std::string_view id = "squared-norms/1";
  using Result = at::Tensor;
  /// The feature of tensors that are not fp32.
  static constexpr std::string_view narrow_feature = "16-bit";

  /// At least one.
  std::vector<at::Tensor> tensors;

  OpFeatures features() const;
  Result reference() const;
};

/// Copies `value` into `target`, unless `skip`, as in `Update`, is defined and true.
void store_unless(const at::Tensor& skip, const at::Tensor& target, const at::Tensor& value);

/// One AdamW update. The scalar tensors are those of `Update`.
struct AdamWUpdate {
  static constexpr std::string_view id = "adamw-update/1";
  using Result = std::monostate;
  /// The feature of masters and gradients in bf16, and of moments in bf16 or packed. What is stored
  /// in those is rounded with the parameter's `Noise`.
  static constexpr std::string_view compact_feature = "compact";
  struct Entry {
    Parameter* parameter = nullptr;
    at::Tensor exp_avg;
    at::Tensor exp_avg_sq;
    double weight_decay = 0;

    Stored first_moment() const {
      return Stored::moment(exp_avg, *parameter, NoiseFor::first_moment);
    }
    Stored second_moment() const {
      return Stored::moment(exp_avg_sq, *parameter, NoiseFor::second_moment);
    }
    bool is_compact() const;
  };

  std::vector<Entry> entries;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  at::Tensor learning_rate;
  at::Tensor gradient_multiplier;
  at::Tensor count;
  at::Tensor skip;
  /// Model Zoo adds eps before the bias correction; PyTorch and optax add it after.
  bool eps_before_correction = false;
  /// A promise that the host will mark the masters written before anything else writes them, so
  /// that a backend may renew its compute copies in the same pass.
  bool is_last_write = false;
  /// If defined, an fp32 scalar that multiplies each entry's weight decay.
  at::Tensor decay_multiplier;

  OpFeatures features() const;
  Result reference() const;
};

/// For each entry, target = first_factor * first + second_factor * second, computed in fp32.
struct WeightedSums {
  static constexpr std::string_view id = "weighted-sums/1";
  using Result = std::monostate;
  struct Entry {
    /// It may be `first`. The three have values of one shape. `second` may be undefined.
    Stored target;
    Stored first;
    Stored second;
    /// fp32 scalars. Undefined for 1.
    at::Tensor first_factor;
    at::Tensor second_factor;
    Noise noise;

    /// Whether a kernel can take all three.
    bool is_dense() const;
  };

  std::vector<Entry> entries;
  /// As in `Update`.
  at::Tensor skip;

  Result reference() const;
};

/// In place: each element that its mask does not keep becomes zero, even a NaN.
struct ApplyMasks {
  static constexpr std::string_view id = "apply-masks/1";
  using Result = std::monostate;
  struct Entry {
    at::Tensor values;
    /// bool, of the same shape.
    at::Tensor kept;
    /// If defined, it has the elements to take in place of zeros.
    at::Tensor others;
  };

  std::vector<Entry> entries;

  Result reference() const;
};

/// Rounds fp32 values to a microscaling format: along the last axis, each block of small floats
/// shares a power of two. A block with a NaN or an infinity becomes NaNs.
struct Microscale {
  static constexpr std::string_view id = "microscale/1";
  using Result = at::Tensor;
  static constexpr int64_t block = 32;

  at::Tensor values;
  int mantissa_bits = 0;
  /// The range of the format's normal numbers.
  int least_exponent = 0;
  int most_exponent = 0;
  double largest = 0;

  Result reference() const;
};

/// Muon's Newton-Schulz iteration, which takes the singular values of each matrix to about 1.
struct Orthogonalize {
  static constexpr std::string_view id = "orthogonalize/1";
  using Result = at::Tensor;
  /// With P = X X', each iteration sets X to (a + b P + c P P) X.
  static constexpr double a = 3.4445;
  static constexpr double b = -4.7750;
  static constexpr double c = 2.0315;

  /// [count, rows, columns], with no more rows than columns, each of norm at most 1. They may be
  /// the transposed view of a contiguous tensor.
  at::Tensor matrices;
  int64_t iterations = 5;

  Result reference() const;
};

}  // namespace trainer::sdk
