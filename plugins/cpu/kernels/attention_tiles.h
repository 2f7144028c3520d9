// What attention's forward and backward kernels share. Scores are held transposed, as
// [keys][tile_queries]: a lane is a query, so the softmax needs no sum across lanes, and keys and
// values need no transposing.
#pragma once

#include "attention_matmuls.h"
#include "functions.h"
#include "kernels.h"

namespace trainer::cpu::TRAINER_ISA {

/// Both extents are multiples of `lanes`.
inline void transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += lanes) {
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        square.rows[i] = load(from + ((row + i) * columns) + column);
      }
      square.transpose();
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        store(to + ((column + i) * rows) + row, square.rows[i]);
      }
    }
  }
}

/// Calls `body` with the kind of slots that the call's matmuls take.
template <class Body>
void with_slots([[maybe_unused]] const AttentionCall& call, Body body) {
#ifdef __AVX512F__
  if (call.in_bf16) {
    return body(Pairs{});
  }
#endif
  body(Singles{});
}

/// Hands out consecutive parts of a thread's scratch memory.
class Carver {
 public:
  explicit Carver(float* memory) : next_(memory) {}
  float* take(int64_t floats) { return (next_ += floats) - floats; }

 private:
  float* next_;
};

/// Copies one sequence between its tensors and fp32 blocks of [tokens][padded_dim], with RoPE.
class HeadMover {
 public:
  /// One head of a tensor [B, the tokens from `first` to `end`, heads * D].
  struct Head {
    Values tensor;
    int64_t heads;
    int64_t index;
    bool rotates;
    int64_t first;
    int64_t end;
  };

  HeadMover(const AttentionCall& call, int64_t row) : call_(call), row_(row) {}

  static int64_t padded_dim(const AttentionCall& call) {
    return round_up(call.head_dim, tile_queries);
  }

  Head queries(Qkv qkv, int64_t head) const {
    return qkv.queries_apart.data != nullptr ? of_queries(qkv.queries_apart, head, true)
                                             : in_joined(qkv, head - call_.heads, true);
  }
  Head keys(Qkv qkv, int64_t kv_head) const { return in_joined(qkv, kv_head, true); }
  Head values(Qkv qkv, int64_t kv_head) const {
    return in_joined(qkv, call_.kv_heads + kv_head, false);
  }
  Head outputs(Values output, int64_t head) const { return of_queries(output, head, false); }

  float* log_sums(int64_t head, int64_t query) const {
    const int64_t queries = call_.end_query - call_.first_query;
    return call_.log_sums + (((row_ * call_.heads) + head) * queries) + (query - call_.first_query);
  }

  /// Tokens past the tensor's end become zeros.
  void read(const Head& head, int64_t first, int64_t count, float* block) const {
    const int64_t present = min(count, head.end - first);
    const int64_t step = padded_dim(call_);
    with_type(head.tensor, [&](const auto* tensor) {
      move(head, first, present, tensor + offset(head, first), head.heads * call_.head_dim, block,
           step, 1, 1);
    });
    if (present < count) {
      std::memset(block + (present * step), 0, (count - present) * step * sizeof(float));
    }
  }

  /// Undoes the rotation, and leaves out tokens past the tensor's end.
  void write(const float* block, int64_t first, int64_t count, float scale,
             const Head& head) const {
    with_type(head.tensor, [&](auto* tensor) {
      move(head, first, min(count, head.end - first), block, padded_dim(call_),
           tensor + offset(head, first), head.heads * call_.head_dim, scale, -scale);
    });
  }

 private:
  /// `index` counts from the first head of keys.
  Head in_joined(Qkv qkv, int64_t index, bool rotates) const {
    const int64_t before = qkv.queries_apart.data != nullptr ? 0 : call_.heads;
    return {qkv.joined,
            before + (2 * call_.kv_heads),
            before + index,
            rotates && call_.rotary != nullptr,
            0,
            call_.tokens};
  }

  Head of_queries(Values tensor, int64_t index, bool rotates) const {
    return {
        tensor,         call_.heads, index, rotates && call_.rotary != nullptr, call_.first_query,
        call_.end_query};
  }

  int64_t offset(const Head& head, int64_t token) const {
    const int64_t place = (row_ * (head.end - head.first)) + (token - head.first);
    return ((place * head.heads) + head.index) * call_.head_dim;
  }

  template <class From, class To>
  void move(const Head& head, int64_t first, int64_t count, const From* from, int64_t from_step,
            To* to, int64_t to_step, float scale, float sine_scale) const {
    const int64_t dim = call_.head_dim;
    const int64_t half = dim / 2;
    const bool rotates = head.rotates;
    for (int64_t token = first; token < first + count; ++token, from += from_step, to += to_step) {
      // The processor does not foresee strides this long.
      for (int64_t index = 0; index < dim; index += line_floats) {
        __builtin_prefetch(from + (tile_queries * from_step) + index);
        __builtin_prefetch(to + (tile_queries * to_step) + index, 1);
      }
      if (!rotates) {
        for_vectors(dim, [=](int64_t index, auto extent) {
          store(to + index, load(from + index, extent) * scale, extent);
        });
        continue;
      }
      const float* rotation = call_.rotary + (call_.positions[(row_ * call_.tokens) + token] * dim);
      for_vectors(half, [=](int64_t index, auto extent) {
        const Floats cosine = load(rotation + index, extent) * scale;
        const Floats sine = load(rotation + half + index, extent) * sine_scale;
        const Floats low = load(from + index, extent);
        const Floats high = load(from + half + index, extent);
        store(to + index, (low * cosine) - (high * sine), extent);
        store(to + half + index, (high * cosine) + (low * sine), extent);
      });
    }
  }

  const AttentionCall& call_;
  int64_t row_;
};

/// result = scale rows × tile, for rows [count][D] and a tile [D][tile_queries].
template <class Slots>
void dot_products(const float* rows, int64_t count, const float* tile, const AttentionCall& call,
                  float scale, float* result) {
  small_matmul<Slots>({rows, HeadMover::padded_dim(call) / Slots::per_slot, 1}, tile, tile_queries,
                      count, call.head_dim, [=](int64_t row, int offset, Floats sums) {
                        store(result + (row * tile_queries) + offset, sums * scale);
                      });
}

/// The attention mask of one tile of queries: causal, and within each query's document.
class Sight {
 public:
  Sight(const AttentionCall& call, int64_t row, int64_t first_query)
      : first_query_(first_query),
        end_key_(round_up(min(first_query + tile_queries, call.end_query), tile_rows)) {
    if (call.first_seen == nullptr) {
      return;
    }
    for (int64_t query = 0; query < tile_queries; ++query) {
      first_seen_[query] =
          call.first_seen[(row * call.tokens) + min(first_query + query, call.tokens - 1)];
    }
  }

  /// Some query may see the keys between these, which are multiples of `tile_rows`.
  int64_t first_key() const { return first_seen_[0] / tile_rows * tile_rows; }
  int64_t end_key() const { return end_key_; }

  /// Sets the masked ones of the scores [keys][tile_queries] to minus infinity.
  void hide(float* scores, int64_t first, int64_t end) const {
    const int64_t seen_by_all = min(end, max(first, first_seen_[tile_queries - 1]));
    const auto hide_keys = [&](int64_t from, int64_t to) {
      for (auto key = static_cast<int32_t>(from); key < to; ++key) {
        for (int offset = 0; offset < tile_queries; offset += lanes) {
          const Ints queries = lane_numbers() + static_cast<int32_t>(first_query_ + offset);
          const auto firsts = load_bits<Ints>(first_seen_ + offset, Whole{});
          float* const at = scores + ((key - first) * tile_queries) + offset;
          store(at, ((queries - key) | (key - firsts)) >= 0 ? load(at) : splat(-infinity));
        }
      }
    };
    hide_keys(first, seen_by_all);
    hide_keys(max(seen_by_all, first_query_ + 1), end);
  }

 private:
  int64_t first_query_;
  int64_t end_key_;
  int32_t first_seen_[tile_queries] = {};
};

}  // namespace trainer::cpu::TRAINER_ISA
