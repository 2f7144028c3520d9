// The matmul of a few tokens, as in a batch that is being generated. Each weight is used only a few
// times, so transposing it into a panel would take longer than multiplying it. The tokens become
// the panel instead, and the result's transpose is computed while the weights stream by.
#include <bit>

#include "../threads.h"
#include "multiply_packing.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

using TransposedSums = float[lanes][tile_columns];

// Fills the sums of `Outputs` outputs, of which the last may lie past the edge.
template <class Slots, int Outputs, int Vectors, class Pointer>
[[gnu::always_inline]] inline void sum_outputs(Pointer values, const View& weights,
                                               const Block tokens, int64_t first_output,
                                               float* sums) {
  constexpr int64_t chunk = 64;
  // The weights of the next outputs are fetched bit by bit, so that the sums never wait for them.
  const std::byte* next = weights.address(first_output + Outputs, 0);
  const int64_t bytes_per_slot =
      bytes_in(weights.values.type, Outputs * weights.row_step) / tokens.slots;
  Tile<Outputs, Vectors> tile;
  alignas(64) float strip[Outputs][chunk];
  for (int64_t first = 0; first < tokens.slots; first += chunk) {
    const int64_t slots = min(chunk, tokens.slots - first);
    for (int output = 0; output < Outputs; ++output) {
      const int64_t row = min(first_output + output, weights.rows - 1);
      for (int64_t slot = 0; slot < slots; slot += lanes) {
        const int64_t depth = (first + slot) * Slots::per_slot;
        store(strip[output] + slot,
              Slots::along(values + ((row * weights.row_step) + depth), weights.columns - depth));
      }
    }
    for (int64_t slot = 0; slot < slots; ++slot, next += bytes_per_slot) {
      __builtin_prefetch(next, 0, 2);
      tile.template add<Slots::add>(strip[0] + slot, chunk,
                                    tokens.data + ((first + slot) * tile_columns));
    }
  }
  tile.for_each([&](int output, int token, Floats some) {
    store(sums + (output * tile_columns) + token, some);
  });
}

template <class Slots>
void store_transposed(const Matmul& matmul, const TransposedSums& sums, int64_t first_output) {
  const View all = view_of(matmul.result);
  for (int64_t first = 0; first < all.rows; first += lanes) {
    Square square;
    for (int output = 0; output < lanes; ++output) {
      square.rows[output] = load(sums[output] + first);
    }
    square.transpose();
    for (int64_t token = first; token < min(first + lanes, all.rows); ++token) {
      Tile<1, 1> tile{{{square.rows[token - first]}}};
      const View result = all.part(token, first_output, 1, lanes);
      finish_tile<Slots, lanes>(
          tile, addend_of(matmul.bias, matmul.accumulate, result, first_output), result, 0);
    }
  }
}

template <class Slots, int Vectors>
void multiply_in_vectors(const Matmul& matmul, const Block tokens) {
  // So many sums leave registers for the factors.
  constexpr int outputs = lanes / std::bit_ceil(unsigned{Vectors});
  const View weights = view_of(matmul.right).as_stored();
  with_weights(weights.values, [&](auto values) {
    parallel_ranges(weights.rows, 4 * lanes,
                    [&](int64_t first, int64_t end) __attribute__((flatten)) {
                      for (; first < end; first += lanes) {
                        alignas(64) TransposedSums sums;
                        for (int offset = 0; offset < lanes; offset += outputs) {
                          sum_outputs<Slots, outputs, Vectors>(values, weights, tokens,
                                                               first + offset, sums[offset]);
                        }
                        store_transposed<Slots>(matmul, sums, first);
                      }
                    });
  });
}

template <class Slots>
void multiply_short_in(const Matmul& matmul) {
  const View left = view_of(matmul.left);
  const int64_t slots = divide_up(left.columns, Slots::per_slot);
  const Block tokens{thread_scratch(slots * tile_columns), slots};
  pack_block<Slots>({left.values, left.columns, left.rows, 1, left.row_step}, tokens.data);
  left.rows <= lanes       ? multiply_in_vectors<Slots, 1>(matmul, tokens)
  : left.rows <= 2 * lanes ? multiply_in_vectors<Slots, 2>(matmul, tokens)
                           : multiply_in_vectors<Slots, tile_vectors>(matmul, tokens);
}

}  // namespace

bool multiply_short(const Matmul& matmul) {
  if (matmul.left.rows > tile_columns || matmul.left.column_step != 1 ||
      matmul.left.row_step == 1 || matmul.right.column_step == 1 || matmul.is_symmetric) {
    return false;
  }
#ifdef __AVX512F__
  if (matmul.left.values.type == Type::bf16) {
    multiply_short_in<Pairs>(matmul);
    return true;
  }
#endif
  multiply_short_in<Singles>(matmul);
  return true;
}

}  // namespace trainer::cpu::TRAINER_ISA
