// One chunk of the gated delta rule, for one value head, in fp32. Rows are tokens. With S the state
// before the chunk, G the running sum of g, γ = exp(G), and D[i, j] = exp(G[i] - G[j]) for j ≤ i:
//   A = β strictly_lower(D K Kᵀ),  R = V - γ K S,  U = (I + A)⁻¹ β R
//   P = D Q Kᵀ,  O = γ Q S + P U,  δ = D[last],  the next S = γ[last] S + (δ K)ᵀ U
// Blocks are padded with zeros to whole tiles, and a token of zeros leaves the state as it is.
#pragma once

#include "attention_tiles.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int64_t chunk_tokens = 32;

/// Rows of fp32 in a thread's scratch memory.
struct Rows {
  float* data = nullptr;
  int64_t width = 0;

  float* operator[](int64_t row) const { return data + (row * width); }
  Left as_left() const { return {data, width, 1}; }
  Left transposed_as_left() const { return {data, 1, width}; }
  void clear(int64_t rows) const { std::memset(data, 0, rows * width * sizeof(float)); }
};

/// Sets each vector of `result` to `combine(row, its old value, that of left × right)`.
template <class Combine>
void multiply_into(Rows result, int64_t rows, Left left, Rows right, int64_t depth,
                   Combine combine) {
  for (int64_t column = 0; column < result.width; column += tile_queries) {
    small_matmul<Singles>(left, right.data + column, right.width, rows, depth,
                          [=](int64_t row, int offset, Floats sums) {
                            float* const at = result[row] + column + offset;
                            store(at, combine(row, load(at), sums));
                          });
  }
}

inline constexpr auto replacing = [](int64_t /*row*/, Floats /*old*/, Floats sums) { return sums; };
inline constexpr auto adding = [](int64_t /*row*/, Floats old, Floats sums) { return old + sums; };

inline float dot(const float* one, const float* other, int64_t count) {
  Floats sums{};
  for (int64_t index = 0; index < count; index += lanes) {
    sums += load(one + index) * load(other + index);
  }
  return sum_of(sums);
}

inline void scale_rows(Rows from, const float* factors, Rows to) {
  for (int64_t row = 0; row < chunk_tokens; ++row) {
    for (int64_t index = 0; index < from.width; index += lanes) {
      store(to[row] + index, load(from[row] + index) * factors[row]);
    }
  }
}

/// target -= the sum of factors[j * step] rows[j], for j from `first` to `end`.
inline void subtract_rows(float* target, Rows rows, const float* factors, int64_t step,
                          int64_t first, int64_t end) {
  for (int64_t column = 0; column < rows.width; column += tile_queries) {
    Tile<2, query_vectors> tile;  // Two sums for each vector, which halves their chains.
    for (int64_t row = first; row < end; ++row) {
      for (int vector = 0; vector < query_vectors; ++vector) {
        const Floats sum = tile.sums[0][vector] +
                           (factors[row * step] * load(rows[row] + column + (vector * lanes)));
        tile.sums[0][vector] = std::exchange(tile.sums[1][vector], sum);
      }
    }
    for (int vector = 0; vector < query_vectors; ++vector) {
      float* const at = target + column + (vector * lanes);
      store(at, load(at) - (tile.sums[0][vector] + tile.sums[1][vector]));
    }
  }
}

/// Hands out blocks of scratch memory. Without memory it only counts them.
class Blocks {
 public:
  explicit Blocks(float* memory) : memory_(memory) {}

  Rows take(int64_t rows, int64_t width) {
    const int64_t first = std::exchange(floats_, floats_ + (rows * width));
    return {memory_ != nullptr ? memory_ + first : nullptr, width};
  }
  int64_t floats() const { return floats_; }

 private:
  float* memory_;
  int64_t floats_ = 0;
};

/// Builds a `Worker(blocks, arguments...)` in the thread's scratch memory.
template <class Worker, class... Arguments>
Worker in_scratch(const Arguments&... arguments) {
  Blocks counted(nullptr);
  [[maybe_unused]] const Worker sized(counted, arguments...);
  Blocks blocks(thread_scratch(counted.floats()));
  return Worker(blocks, arguments...);
}

/// The forward pass, and the values that the backward pass takes from it.
struct DeltaChunk {
  DeltaChunk(Blocks& blocks, const DeltaCall& its_call, const Document& its_document)
      : call(its_call),
        document(its_document),
        key_dim(round_up(call.key_dim, chunk_tokens)),
        value_dim(round_up(call.value_dim, chunk_tokens)),
        queries(blocks.take(chunk_tokens, key_dim)),
        keys(blocks.take(chunk_tokens, key_dim)),
        transposed_keys(blocks.take(key_dim, chunk_tokens)),
        key_products(blocks.take(chunk_tokens, chunk_tokens)),
        query_products(blocks.take(chunk_tokens, chunk_tokens)),
        decays(blocks.take(chunk_tokens, chunk_tokens)),
        system(blocks.take(chunk_tokens, chunk_tokens)),
        scores(blocks.take(chunk_tokens, chunk_tokens)),
        errors(blocks.take(chunk_tokens, value_dim)),
        updates(blocks.take(chunk_tokens, value_dim)),
        spare(blocks.take(chunk_tokens, value_dim)) {}

  int64_t group() const { return call.value_heads / call.key_heads; }
  int64_t qkv_width() const {
    return (2 * call.key_heads * call.key_dim) + (call.value_heads * call.value_dim);
  }
  // Where a head begins in a token of `qkv`.
  int64_t query_column(int64_t head) const { return head * call.key_dim; }
  int64_t key_column(int64_t head) const { return (call.key_heads + head) * call.key_dim; }
  int64_t value_column(int64_t head) const {
    return key_column(call.key_heads) + (head * call.value_dim);
  }

  /// Copies `dim` columns of the chunk's tokens from a tensor [BT, width].
  void read(Values tensor, int64_t width, int64_t column, int64_t dim, Rows block) const {
    block.clear(chunk_tokens);
    with_type(tensor, [&](const auto* values) {
      for (int64_t row = 0; row < count; ++row) {
        const auto* const from = values + ((first + row) * width) + column;
        for_vectors(dim, [&](int64_t index, auto extent) {
          store(block[row] + index, load(from + index, extent));
        });
      }
    });
  }

  void write(Rows block, Values tensor, int64_t width, int64_t column, int64_t dim) const {
    with_type(tensor, [&](auto* values) {
      for (int64_t row = 0; row < count; ++row) {
        auto* const to = values + ((first + row) * width) + column;
        for_vectors(dim, [&](int64_t index, auto extent) {
          store(to + index, load(block[row] + index), extent);
        });
      }
    });
  }

  /// Goes to the chunk that begins at this token of the document, and reads the keys of a head.
  void take_keys(int64_t token, int64_t key_head) {
    first = document.first_token + token;
    count = min(chunk_tokens, document.tokens - token);
    read_scaled(key_column(key_head), 1, keys, key_scales);
    transpose(keys.data, chunk_tokens, key_dim, transposed_keys.data);
    multiply_into(key_products, chunk_tokens, keys.as_left(), transposed_keys, call.key_dim,
                  replacing);
  }

  void take_queries(int64_t key_head) {
    read_scaled(query_column(key_head), query_length(), queries, query_scales);
    multiply_into(query_products, chunk_tokens, queries.as_left(), transposed_keys, call.key_dim,
                  replacing);
  }

  float query_length() const { return 1 / __builtin_sqrtf(static_cast<float>(call.key_dim)); }

  /// Computes A, R and U for a value head of those keys.
  void solve(int64_t head, Rows state) {
    take_gates(head);
    read(call.qkv, qkv_width(), value_column(head), call.value_dim, errors);
    multiply_into(errors, count, keys.as_left(), state, call.key_dim,
                  [gamma = from_start](int64_t row, Floats values, Floats recalled) {
                    return values - (gamma[row] * recalled);
                  });
    scale_rows(errors, betas, updates);
    for (int64_t row = 1; row < count; ++row) {
      subtract_rows(updates[row], updates, system[row], 1, 0, row);
    }
  }

  /// Computes P.
  void score() const {
    for (int64_t index = 0; index < chunk_tokens * chunk_tokens; index += lanes) {
      store(scores.data + index, load(query_products.data + index) * load(decays.data + index));
    }
  }

  void advance(Rows state) const {
    scale_rows(updates, to_end(), spare);
    multiply_into(state, call.key_dim, transposed_keys.as_left(), spare, count,
                  [kept = from_start[chunk_tokens - 1]](int64_t /*row*/, Floats old, Floats sums) {
                    return (old * kept) + sums;
                  });
  }

  /// δ
  const float* to_end() const { return decays[chunk_tokens - 1]; }

  const DeltaCall& call;
  const Document& document;
  /// With their padding.
  int64_t key_dim;
  int64_t value_dim;
  /// The chunk's tokens among the BT.
  int64_t first = 0;
  int64_t count = 0;
  Rows queries;
  Rows keys;
  Rows transposed_keys;
  Rows key_products;
  Rows query_products;
  /// D, A, P, R and U.
  Rows decays;
  Rows system;
  Rows scores;
  Rows errors;
  Rows updates;
  Rows spare;
  /// What each query and key was multiplied by.
  float query_scales[chunk_tokens] = {};
  float key_scales[chunk_tokens] = {};
  float betas[chunk_tokens] = {};
  /// γ
  float from_start[chunk_tokens] = {};

 private:
  void read_scaled(int64_t column, float length, Rows block, float* scales) const {
    read(call.qkv, qkv_width(), column, call.key_dim, block);
    for (int64_t row = 0; row < chunk_tokens; ++row) {
      scales[row] = length / __builtin_sqrtf(dot(block[row], block[row], key_dim) + call.eps);
    }
    scale_rows(block, scales, block);
  }

  // D is a running product. As a difference of running sums it would lose a slow decay that follows
  // a fast one.
  void take_gates(int64_t head) {
    float steps[chunk_tokens];
    for (int64_t row = 0; row < chunk_tokens; ++row) {
      const int64_t at = ((first + row) * call.value_heads) + head;
      steps[row] = row < count ? call.log_decays[at] : 0;
      betas[row] = row < count ? call.betas[at] : 0;
    }
    for (int64_t row = 0; row < chunk_tokens; row += lanes) {
      store(steps + row, exp2(load(steps + row) * log2_e));
    }
    for (int32_t row = 0; row < chunk_tokens; ++row) {
      from_start[row] = steps[row] * (row > 0 ? from_start[row - 1] : 1);
      for (int32_t column = 0; column < chunk_tokens; column += lanes) {
        const Floats below = row > 0 ? load(decays[row - 1] + column) * steps[row] : Floats{};
        store(decays[row] + column, lane_numbers() + column == row ? splat(1) : below);
        store(system[row] + column, below * load(key_products[row] + column) * betas[row]);
      }
    }
  }
};

}  // namespace trainer::cpu::TRAINER_ISA
