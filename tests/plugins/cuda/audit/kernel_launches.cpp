// The bytes that each of our kernels moves, as its source has them. Weights of norms and the rotary
// table, which every token reads, stay in the cache and are left out.
#include <format>
#include <span>

#include "launches.h"
#include "ledger.h"

namespace trainer::cuda {
namespace {

constexpr int64_t fp32 = sizeof(float);

int64_t size_of(Type type) {
  return type == Type::f32 ? fp32 : 2;
}

int64_t unless_null(const void* data, int64_t bytes) {
  return data != nullptr ? bytes : 0;
}

/// For a kernel that has to move `each` bytes for each element of a matrix, and moves `excess`
/// more.
void list(std::string name, int64_t rows, int64_t columns, int64_t each, int64_t excess = 0) {
  const int64_t least = rows * columns * each;
  Ledger::instance().add({"kernel", std::move(name), std::format("[{}, {}]", rows, columns), 0,
                          least + excess, least});
}

int64_t bytes_of_partials(const Matrix& matrix) {
  return partial_rows(matrix.rows) * matrix.columns * fp32;
}

void list_start_of_sums(const Matrix& matrix, float* /*partials*/) {
  list("column sums", matrix.rows, matrix.columns, size_of(matrix.type), bytes_of_partials(matrix));
}

void list_end_of_sums(const PartialSums& sums) {
  const int64_t each = unless_null(sums.first.data, fp32) + unless_null(sums.second.data, fp32);
  list("column sums", 1, sums.columns, each, sums.rows * sums.columns * each);
}

void list_dropout(const Mask& /*mask*/, const Matrix& input, void* /*output*/) {
  list("dropout", input.rows, input.columns, 2 * size_of(input.type));
}

void list_norm(const NormForward& forward) {
  const int64_t narrow = size_of(forward.call.type);
  list("norm", forward.call.tokens, forward.call.width,
       fp32 + narrow + unless_null(forward.branch, fp32 + narrow));
}

void list_norm_backward(const NormBackward& backward) {
  const NormCall& call = backward.call;
  const int64_t narrow = size_of(call.type);
  list("norm backward", call.tokens, call.width,
       (backward.normed != nullptr ? narrow : fp32) + fp32 + narrow +
           unless_null(backward.sum_gradient, fp32) + unless_null(backward.branch_gradient, narrow),
       unless_null(backward.partials, norm_partial_rows(call.tokens) * call.width * fp32 *
                                          (backward.with_biases ? 3 : 1)));
}

void list_activation(const ActivationCall& call) {
  const bool is_backward = call.output_gradient != nullptr;
  const int64_t inputs = call.gated ? 2 : 1;
  list(is_backward ? "activation backward" : "activation", call.input.rows, call.input.columns,
       (1 + (is_backward ? 2 * inputs : inputs)) * size_of(call.input.type),
       unless_null(call.partials, bytes_of_partials(call.input)));
}

// It reads or writes each of the `changed` heads so many `times`, and only copies the others.
void list_heads(const JoinHeads& call, int64_t changed, int64_t times, int64_t excess) {
  const int64_t tokens = call.rows * call.tokens;
  const int64_t copied = call.queries.count + call.keys.count + call.values.count - changed;
  list(call.direction > 0 ? "heads" : "heads backward", tokens, changed * call.head_dim,
       times * size_of(call.type),
       excess + (tokens * copied * call.head_dim * 2 * size_of(call.type)));
}

void list_join(const JoinHeads& call) {
  list_heads(call, unless_null(call.rotary, call.queries.count + call.keys.count), 2, 0);
}

void list_head_norms(const HeadNormCall& call) {
  const JoinHeads& heads = call.heads;
  const int64_t partials = 2 * norm_partial_rows(heads.rows * heads.tokens) * heads.head_dim * fp32;
  list_heads(heads, heads.queries.count + heads.keys.count, call.input != nullptr ? 3 : 2,
             unless_null(call.partials, partials));
}

// The second reading of a token's logits comes from an H100's L2 cache if those of all the blocks
// that run at once fit there.
void list_cross_entropy(const CrossEntropyCall& call) {
  constexpr int64_t cache_bytes = 50'000'000;
  constexpr int64_t blocks_at_once = 264;
  const int64_t row_bytes = call.columns * size_of(call.type);
  const bool reads_again = call.loss_gradient != nullptr && call.scales == nullptr &&
                           blocks_at_once * row_bytes > cache_bytes;
  list("cross-entropy", call.tokens, call.columns,
       size_of(call.type) + unless_null(call.loss_gradient, size_of(call.type)),
       reads_again ? call.tokens * row_bytes : 0);
}

void list_lookup(const Lookup& lookup) {
  list("embedding", lookup.tokens, lookup.width, size_of(lookup.table_type) + fp32);
}

// At most, which is when no id repeats.
void list_lookup_backward(const LookupBackward& lookup) {
  list("embedding backward", lookup.tokens, lookup.width, 3 * fp32);
}

// It reads four arrays, and writes three of them and the 16-bit weights.
void list_adamw(const AdamWCall& call) {
  int64_t bytes = 0;
  for (const AdamWTensor& tensor : std::span(call.tensors, call.tensor_count)) {
    bytes += tensor.count * ((7 * fp32) + unless_null(tensor.shadow, size_of(call.shadow_type)));
  }
  Ledger::instance().add(
      {"kernel", "AdamW", std::format("{} tensors", call.tensor_count), 0, bytes, bytes});
}

void list_stored(std::string name, const StoredRows& shape, std::initializer_list<Stored> moved) {
  int64_t bytes = 0;
  for (const Stored& one : moved) {
    bytes += unless_null(one.data, one.packing != Packing::none
                                       ? packed_bytes(one.packing, shape.columns)
                                       : shape.columns * size_of(one.type));
  }
  bytes *= shape.rows;
  Ledger::instance().add({"kernel", std::move(name),
                          std::format("[{}, {}]", shape.rows, shape.columns), 0, bytes, bytes});
}

void list_weighted_sum(const WeightedSum& call) {
  list_stored("weighted sum", call.shape, {call.first, call.second, call.target});
}

void list_compact_adamw(const CompactAdamW& call) {
  list_stored("AdamW", call.shape,
              {call.gradients, call.weights, call.weights, call.exp_avg, call.exp_avg,
               call.exp_avg_sq, call.exp_avg_sq});
}

void list_unpacking(const Unpacking& call) {
  list("unpack", call.rows, 1,
       packed_bytes(call.packing, call.columns) + (call.columns * size_of(call.type)));
}

void list_fp8_cast(const Fp8Cast& call) {
  const Matrix& input = call.input;
  list("fp8 scale", input.rows, input.columns, size_of(input.type));
  list("fp8 cast", input.rows, input.columns,
       size_of(input.type) + unless_null(call.plain, 1) + unless_null(call.transposed, 1));
}

}  // namespace

// The real kernels are not linked, so a new one that is missing here fails the build.
Kernels listed_kernels() {
  return {.start_column_sums = list_start_of_sums,
          .finish_column_sums = list_end_of_sums,
          .drop_out = list_dropout,
          .normalise = list_norm,
          .normalise_backward = list_norm_backward,
          .activate = list_activation,
          .join_heads = list_join,
          .normalise_heads = list_head_norms,
          .cross_entropy = list_cross_entropy,
          .look_up = list_lookup,
          .look_up_backward = list_lookup_backward,
          .update_adamw = list_adamw,
          .update_compact_adamw = list_compact_adamw,
          .unpack = list_unpacking,
          .add_weighted = list_weighted_sum,
          .cast_to_fp8 = list_fp8_cast};
}

}  // namespace trainer::cuda
