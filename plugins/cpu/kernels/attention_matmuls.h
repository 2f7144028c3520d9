// Attention's small matmuls, on packed operands that stay in the thread's caches.
#pragma once

#include "slots.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int query_vectors = 2;
inline constexpr int64_t tile_queries = query_vectors * lanes;
inline constexpr int tile_rows = lanes == 16 ? 8 : 4;
// With 16 registers, GCC spills the sums of an unrolled loop.
inline constexpr int depth_unrolled = lanes == 16 ? 2 : 1;

/// The left operand of a small matmul: slot (row, k) is at row * row_step + k * depth_step.
struct Left {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
};

template <class Slots, int Rows, class Finish>
[[gnu::always_inline]] inline void matmul_rows(Left left, const float* right, int64_t right_step,
                                               int64_t row, int64_t slots, Finish& finish) {
  Tile<Rows, query_vectors> tile;
  const float* column = left.data + (row * left.row_step);
#pragma GCC unroll depth_unrolled
  for (int64_t k = 0; k < slots; ++k, column += left.depth_step, right += right_step) {
    tile.template add<Slots::add>(column, left.row_step, right);
  }
  tile.for_each([&](int in_tile, int offset, Floats sums)
                    __attribute__((always_inline)) { finish(row + in_tile, offset, sums); });
}

/// Calls `finish(row, column, sums)` for each vector of left × right, which has `tile_queries`
/// columns. Rows are rounded up to `tile_rows`, and `depth` counts values. It is not inlined,
/// since the caller's constants would push sums out of the registers.
template <class Slots, class Finish>
[[gnu::noinline]] void small_matmul(Left left, const float* right, int64_t right_step, int64_t rows,
                                    int64_t depth, Finish finish) {
  const int64_t slots = depth / Slots::per_slot;
  int64_t row = 0;
  if constexpr (tile_rows == 4) {
    // Eight sums barely keep the multipliers busy, and sixteen do not fit in the registers.
    for (const int64_t end = round_up(rows, tile_rows) / 12 * 12; row < end; row += 6) {
      matmul_rows<Slots, 6>(left, right, right_step, row, slots, finish);
    }
  }
  for (; row < rows; row += tile_rows) {
    matmul_rows<Slots, tile_rows>(left, right, right_step, row, slots, finish);
  }
}

// These two pack an fp32 block into slots. For fp32 matmuls there is nothing to do.

/// Packs in place, for a matmul that sums along the rows, which become shorter.
template <class Slots>
void slots_along(float* block, int64_t rows, int64_t columns) {
  constexpr int64_t at_once = lanes * Slots::per_slot;
  if constexpr (Slots::per_slot > 1) {
    for (int64_t index = 0; index < rows * columns; index += at_once) {
      store(block + (index / Slots::per_slot), Slots::along(block + index, at_once));
    }
  }
}

/// Packs for a matmul that sums across the rows, which become fewer. Returns where the slots are:
/// bf16 pairs go to `room`, which may be the block itself.
template <class Slots>
const float* slots_across(const float* block, int64_t rows, int64_t columns, float* room) {
  if constexpr (Slots::per_slot == 1) {
    return block;
  }
  for (int64_t row = 0; row < rows / Slots::per_slot; ++row) {
    const float* const from = block + (row * Slots::per_slot * columns);
    for (int64_t column = 0; column < columns; column += lanes) {
      store(room + (row * columns) + column, Slots::across(from + column, columns, Whole{}));
    }
  }
  return room;
}

}  // namespace trainer::cpu::TRAINER_ISA
