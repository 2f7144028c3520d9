// The CUDA kernels, which take plain pointers and queue their work on the current stream. None uses
// atomics, so each sums in a fixed order. Their formulas use B sequences of T tokens (BT in all), C
// channels, a vocabulary of V, H query heads and G key-value heads of D channels, and dx for the
// gradient of x. `row_keys`, and `rows` of JoinHeads, count the batch's sequences.
#pragma once

#include <cstdint>

#include <trainer/api/packing.h>
#include <trainer/sdk/ops/activation_kind.h>
#include <trainer/sdk/ops/rounding_noise.h>

namespace trainer::cuda {

enum class Type { f32, bf16, fp16 };

/// What a tensor's first element is aligned to, unless a call says otherwise.
inline constexpr int alignment = 16;

/// A dropout mask. Nothing is dropped if `row_keys` is null.
struct Mask {
  const int64_t* row_keys = nullptr;
  uint64_t site_key = 0;
  uint32_t threshold = 0;
  float scale = 1;
};

struct Matrix {
  Type type = Type::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  const void* data = nullptr;
};

/// Where a parameter's gradient goes, with any alignment. It has no data if none is wanted.
struct GradientSum {
  float* data = nullptr;
  bool accumulate = false;
};

/// A kernel that sums columns leaves this many rows of partial sums.
inline int64_t partial_rows(int64_t rows) {
  constexpr int64_t rows_at_once = 8;
  constexpr int64_t most = 256;
  return rows < most * rows_at_once ? (rows + rows_at_once - 1) / rows_at_once : most;
}

/// Adds up the rows of one or two matrices that follow each other in memory.
struct PartialSums {
  const float* partials = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  GradientSum first;
  GradientSum second;
};

inline bool norm_takes(int64_t width) {
  return width <= (width % 4 == 0 ? 16384 : 4096);
}

inline int64_t norm_partial_rows(int64_t tokens) {
  return tokens < 4096 ? (tokens + 3) / 4 : 1024;
}

struct NormCall {
  /// The type of the branch and the normed values, and of their gradients.
  Type type = Type::f32;
  int64_t tokens = 0;
  int64_t tokens_per_row = 0;
  int width = 0;
  /// LayerNorm subtracts the mean; RMSNorm does not.
  bool centred = false;
  float eps = 0;
  const float* weight = nullptr;
  Mask branch_dropout;
  /// The residual plus the branch; without a branch, the residual itself.
  float* sum = nullptr;
  /// [BT, 2]: the mean and the inverse standard deviation.
  float* statistics = nullptr;
  /// The backward pass takes the unit values from the rounded output, by dividing it by the weight.
  /// Only for RMSNorm without a bias, and in bf16, which has room for any weight's scale.
  bool inverts_output = false;
};

struct NormForward {
  NormCall call;
  const float* residual = nullptr;
  const void* branch = nullptr;
  const float* bias = nullptr;
  void* normed = nullptr;
};

struct NormBackward {
  NormCall call;
  const void* normed_gradient = nullptr;
  /// This and `branch_gradient` may be null.
  const float* sum_gradient = nullptr;
  float* residual_gradient = nullptr;
  void* branch_gradient = nullptr;
  /// [1 or 3, norm_partial_rows, C]: partial sums of the weight's gradient, and with `with_biases`
  /// also of the bias's and the branch's. May be null.
  float* partials = nullptr;
  bool with_biases = false;
  /// With `inverts_output`, this may be given in place of the sum. The results have the same bits.
  const void* normed = nullptr;
};

using Function = sdk::ActivationKind;

struct ActivationCall {
  Function function = Function::gelu;
  bool gated = false;
  /// `columns` are those of the output.
  Matrix input;
  /// If not null, this is dy, and `result` gets dx.
  const void* output_gradient = nullptr;
  void* result = nullptr;
  /// If not null, it gets the partial column sums of dx. Only without a gate.
  float* partials = nullptr;
};

/// [B, heads, T, D], whose last step is 1. It may have any alignment.
struct Heads {
  const void* data = nullptr;
  int count = 0;
  int64_t row_step = 0;
  int64_t head_step = 0;
  int64_t token_step = 0;
};

/// Writes each token's heads one after the other, with the queries and keys rotated. There may be
/// no values.
struct JoinHeads {
  Type type = Type::f32;
  int64_t rows = 0;
  int64_t tokens = 0;
  int head_dim = 0;
  Heads queries;
  Heads keys;
  Heads values;
  /// May be null.
  const float* rotary = nullptr;
  const int64_t* positions = nullptr;
  /// -1 undoes the rotation.
  float direction = 1;
  void* joined = nullptr;
  /// The elements from one token to the next there.
  int64_t joined_step = 0;
};

inline constexpr int widest_normed_head = 256;

/// A warp must hold a whole head.
inline bool head_norms_take(Type type, int64_t head_dim) {
  const int64_t pack = type == Type::f32 ? 4 : 8;
  return head_dim % 2 == 0 && head_dim <= (head_dim / 2 % pack == 0 ? widest_normed_head : 64);
}

struct HeadNormCall {
  /// The forward pass takes no values.
  JoinHeads heads;
  const float* query_weight = nullptr;
  const float* key_weight = nullptr;
  float eps = 0;
  /// If not null, `heads` are gradients, and this is the forward pass's input, laid out as
  /// `joined`.
  const void* input = nullptr;
  /// [2, norm_partial_rows, D]: partial sums of the two weights' gradients. May be null.
  float* partials = nullptr;
};

/// The arrays with an element for each token may have any alignment.
struct CrossEntropyCall {
  Type type = Type::f32;
  int64_t tokens = 0;
  int vocabulary = 0;
  /// Logits past the vocabulary are ignored, and get a gradient of zero.
  int columns = 0;
  void* logits = nullptr;
  const int64_t* targets = nullptr;
  const float* weights = nullptr;
  /// Results for each token, times its weight. `correct` may be null.
  float* losses = nullptr;
  float* correct = nullptr;
  /// If not null, this is dloss, and the logits are replaced by their gradients.
  const float* loss_gradient = nullptr;
  /// If not null, each token's gradients are left divided by the number written here, which saves a
  /// pass over them. Only with `loss_gradient` and no `correct`, and in bf16, which has the range.
  float* scales = nullptr;
  /// The soft cap of the logits, or 0. Not with `scales`.
  float softcap = 0;
};

struct Lookup {
  int64_t tokens = 0;
  int64_t width = 0;
  const int64_t* ids = nullptr;
  const void* table = nullptr;
  /// These two may be null.
  const int64_t* positions = nullptr;
  const void* position_table = nullptr;
  float* result = nullptr;
  Type table_type = Type::f32;
};

/// One block sums at most this many tokens' gradients, however common their id is.
inline constexpr int64_t lookup_piece = 32;

struct LookupBackward {
  int64_t tokens = 0;
  int64_t width = 0;
  const int64_t* sorted_ids = nullptr;
  /// The token that each of `sorted_ids` came from.
  const int64_t* order = nullptr;
  const float* result_gradient = nullptr;
  /// [tokens / lookup_piece + 1, width]
  float* scratch = nullptr;
  /// The kernel adds to it.
  float* table_gradient = nullptr;
};

/// Its arrays may have any alignment.
struct AdamWTensor {
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* exp_avg = nullptr;
  float* exp_avg_sq = nullptr;
  /// Gets the new weights in `shadow_type`, unless it is null.
  void* shadow = nullptr;
  int64_t count = 0;
  float weight_decay = 0;
};

struct AdamWCall {
  /// This array is on the host.
  const AdamWTensor* tensors = nullptr;
  int64_t tensor_count = 0;
  Type shadow_type = Type::f32;
  double beta1 = 0;
  double beta2 = 0;
  float eps = 0;
  bool eps_before_correction = false;
  const float* learning_rate = nullptr;
  const float* gradient_multiplier = nullptr;
  const int64_t* count = nullptr;
  /// These two may be null.
  const bool* skip = nullptr;
  const float* decay_multiplier = nullptr;
};

/// See sdk::Stored. It may have any alignment that suits one element.
struct Stored {
  void* data = nullptr;
  /// fp32 or bf16, unless there is a packing.
  Type type = Type::f32;
  Packing packing = Packing::none;
};

/// The shape that the arrays of a call share, and the sdk::Noise with which they are rounded.
struct StoredRows {
  int64_t rows = 0;
  int64_t columns = 0;
  uint64_t key = 0;
  int64_t first = 0;
  /// Null to round to the nearest.
  const int64_t* count = nullptr;
};

/// AdamW for one tensor in the formats of sdk::AdamWUpdate's feature "compact".
struct CompactAdamW {
  /// It has no tensors.
  AdamWCall call;
  StoredRows shape;
  Stored weights;
  Stored gradients;
  Stored exp_avg;
  Stored exp_avg_sq;
  float weight_decay = 0;
};

/// See sdk::WeightedSums. `second` may have no data, and the pointers below it may be null.
struct WeightedSum {
  StoredRows shape;
  sdk::NoiseFor use = sdk::NoiseFor::weight;
  Stored target;
  Stored first;
  Stored second;
  const float* first_factor = nullptr;
  const float* second_factor = nullptr;
  const bool* skip = nullptr;
};

/// Turns a weight in nf4 or int8 into one of `type`.
struct Unpacking {
  Packing packing = Packing::nf4;
  const void* blocks = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  Type type = Type::f32;
  void* result = nullptr;
};

/// What both extents of an fp8 matmul's weight must be multiples of, and its tokens are padded to.
inline constexpr int64_t fp8_multiple = 16;
inline constexpr int64_t most_fp8_partials = 512;

/// Scales a matrix so that its largest magnitude becomes that of the format, and rounds it.
struct Fp8Cast {
  Matrix input;
  /// Else e4m3.
  bool is_e5m2 = false;
  /// Smaller magnitudes share this one's scale.
  float least_magnitude = 0;
  /// [most_fp8_partials], as scratch.
  float* partials = nullptr;
  /// Either may be null. The transposed copy's rows are padded with zeros to `padded_rows`.
  void* plain = nullptr;
  void* transposed = nullptr;
  int64_t padded_rows = 0;
  /// Gets what the results must be multiplied by. It is infinite if any input is not finite.
  float* inverse_scale = nullptr;
};

void start_column_sums(const Matrix& matrix, float* partials);
void finish_column_sums(const PartialSums& sums);
/// Each row of `input` is one sequence.
void drop_out(const Mask& mask, const Matrix& input, void* output);
void normalise(const NormForward& forward);
void normalise_backward(const NormBackward& backward);
void activate(const ActivationCall& call);
void join_heads(const JoinHeads& call);
void normalise_heads(const HeadNormCall& call);
void cross_entropy(const CrossEntropyCall& call);
void look_up(const Lookup& lookup);
void look_up_backward(const LookupBackward& lookup);
void update_adamw(const AdamWCall& call);
void update_compact_adamw(const CompactAdamW& call);
void unpack(const Unpacking& call);
void add_weighted(const WeightedSum& call);
void cast_to_fp8(const Fp8Cast& call);

/// The ops call the kernels through this, so that a test can put a wrong one in.
struct Kernels {
  decltype(&cuda::start_column_sums) start_column_sums = &cuda::start_column_sums;
  decltype(&cuda::finish_column_sums) finish_column_sums = &cuda::finish_column_sums;
  decltype(&cuda::drop_out) drop_out = &cuda::drop_out;
  decltype(&cuda::normalise) normalise = &cuda::normalise;
  decltype(&cuda::normalise_backward) normalise_backward = &cuda::normalise_backward;
  decltype(&cuda::activate) activate = &cuda::activate;
  decltype(&cuda::join_heads) join_heads = &cuda::join_heads;
  decltype(&cuda::normalise_heads) normalise_heads = &cuda::normalise_heads;
  decltype(&cuda::cross_entropy) cross_entropy = &cuda::cross_entropy;
  decltype(&cuda::look_up) look_up = &cuda::look_up;
  decltype(&cuda::look_up_backward) look_up_backward = &cuda::look_up_backward;
  decltype(&cuda::update_adamw) update_adamw = &cuda::update_adamw;
  decltype(&cuda::update_compact_adamw) update_compact_adamw = &cuda::update_compact_adamw;
  decltype(&cuda::unpack) unpack = &cuda::unpack;
  decltype(&cuda::add_weighted) add_weighted = &cuda::add_weighted;
  decltype(&cuda::cast_to_fp8) cast_to_fp8 = &cuda::cast_to_fp8;
};

}  // namespace trainer::cuda
