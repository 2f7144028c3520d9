// What attention's forward and backward kernels share. Scores are held transposed, as
// [keys][tile_queries]: a lane is a query, so the softmax needs no sum across lanes, and keys and
// values need no transposing.
#pragma once

#include "../threads.h"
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

/// Copies one document between its tensors and fp32 blocks of [tokens][padded_dim], with RoPE.
class HeadMover {
 public:
  /// One head of a tensor [tokens, heads * D]. It has the document's tokens from `first` to `end`,
  /// beginning at `place`.
  struct Head {
    Values tensor;
    int64_t heads;
    int64_t index;
    bool rotates;
    int64_t first;
    int64_t end;
    int64_t place;
  };

  HeadMover(const AttentionCall& call, const Document& document)
      : call_(call), document_(document) {}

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
    return call_.log_sums + (document_.first_output * call_.heads) + (head * document_.queries()) +
           (query - document_.first_query);
  }

  /// The index in the dropout mask of a query's probability for a key.
  int64_t element(int64_t head, int64_t query, int64_t key) const {
    const int64_t length = call_.sequence_length;
    return (((head * length) + document_.offset + query) * length) + document_.offset + key;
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
            document_.tokens,
            document_.first_token};
  }

  Head of_queries(Values tensor, int64_t index, bool rotates) const {
    return {tensor,
            call_.heads,
            index,
            rotates && call_.rotary != nullptr,
            document_.first_query,
            document_.end_query,
            document_.first_output};
  }

  int64_t offset(const Head& head, int64_t token) const {
    const int64_t place = head.place + (token - head.first);
    return ((place * head.heads) + head.index) * call_.head_dim;
  }

  template <class From, class To>
  void move(const Head& head, int64_t first, int64_t count, const From* from, int64_t from_step,
            To* to, int64_t to_step, float scale, float sine_scale) const {
    const int64_t dim = call_.head_dim;
    const int64_t rotated = head.rotates ? call_.rotary_dim : 0;
    const int64_t half = rotated / 2;
    for (int64_t token = first; token < first + count; ++token, from += from_step, to += to_step) {
      // The processor does not foresee strides this long.
      for (int64_t index = 0; index < dim; index += line_floats) {
        __builtin_prefetch(from + (tile_queries * from_step) + index);
        __builtin_prefetch(to + (tile_queries * to_step) + index, 1);
      }
      for_vectors(dim - rotated, [=](int64_t index, auto extent) {
        store(to + rotated + index, load(from + rotated + index, extent) * scale, extent);
      });
      if (rotated == 0) {
        continue;
      }
      const float* rotation =
          call_.rotary + (call_.positions[document_.first_token + token] * rotated);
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
  const Document& document_;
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

/// The end of the keys that a tile of queries sees, rounded up to a multiple of `tile_rows`.
inline int64_t end_of_keys(const Document& document, int64_t first_query) {
  return round_up(min(first_query + tile_queries, document.end_query), tile_rows);
}

/// The first of them, rounded down likewise.
inline int64_t first_of_keys(const AttentionCall& call, int64_t first_query) {
  return max(0, first_query + 1 - call.window) / tile_rows * tile_rows;
}

/// The scores [count][tile_queries] of the keys from `first` on, in base 2. Those of later keys,
/// and of keys before the window, are minus infinity.
template <class Slots>
void score_tile(const AttentionCall& call, const float* keys, int64_t first, int64_t count,
                const float* queries, int64_t first_query, float* scores) {
  dot_products<Slots>(keys, count, queries, call, call.scale * log2_e, scores);
  if (const float cap = call.softcap * log2_e; cap != 0) {
    for (int64_t index = 0; index < count * tile_queries; index += lanes) {
      store(scores + index, soft_cap(load(scores + index), cap));
    }
  }
  const auto hide = [=](int64_t from, int64_t to, auto is_seen) {
    for (int64_t key = max(from, first); key < min(to, first + count); ++key) {
      for (int offset = 0; offset < tile_queries; offset += lanes) {
        const Ints distances = lane_numbers() + static_cast<int32_t>(first_query + offset - key);
        float* const at = scores + ((key - first) * tile_queries) + offset;
        store(at, is_seen(distances) ? load(at) : splat(-infinity));
      }
    }
  };
  const auto window = static_cast<int32_t>(call.window);
  hide(first_query + 1, first + count, [](Ints distances) { return distances >= 0; });
  hide(0, first_query + tile_queries - window, [=](Ints distances) { return distances < window; });
}

/// Calls `task(document, head, piece)`, for so many heads and pieces of each document. A thread
/// starts on documents that it has in its cache if all are alike, and else on a mix of them.
template <class Task>
void parallel_pieces(const AttentionCall& call, int64_t heads, int64_t pieces, const Task& task) {
  const auto count = static_cast<int64_t>(call.documents.size());
  bool are_alike = true;
  for (const Document& document : call.documents) {
    are_alike = are_alike && document.tokens == call.documents[0].tokens;
  }
  parallel(count * heads * pieces, [&](int64_t index) {
    const int64_t pair = index / pieces;
    task(are_alike ? pair / heads : pair % count, are_alike ? pair % heads : pair / count,
         index % pieces);
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
