// The matmul for a result with fewer columns than a tile, such as an adapter's features. Each value
// of the left operand is used only a few times, so it is read in place, and not packed.
#include "../threads.h"
#include "multiply_packing.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// So many sums are needed to hide the latency of a multiply-add.
constexpr int rows_at_once = 12;

template <class Slots, int Rows>
[[gnu::flatten]] void multiply_rows(const Matmul& matmul, const Block block, int64_t row) {
  const auto* const left = reinterpret_cast<const float*>(view_of(matmul.left).address(row, 0));
  const int64_t step = matmul.left.row_step / Slots::per_slot;
  const View result = view_of(matmul.result).part(row, 0, Rows, tile_columns);
  for (int64_t column = 0; column < result.columns; column += lanes) {
    Tile<Rows, 1> tile;
    for (int64_t first = 0; first < block.slots; first += line_floats) {
      for (int next = Rows; next < 2 * Rows && column == 0; ++next) {
        __builtin_prefetch(left + (next * step) + first, 0, 2);
      }
      for (int64_t slot = first; slot < min(first + line_floats, block.slots); ++slot) {
        tile.template add<Slots::add>(left + slot, step,
                                      block.data + (slot * tile_columns) + column);
      }
    }
    finish_tile<Slots, lanes>(tile, addend_of(matmul.bias, matmul.accumulate, result, 0), result,
                              column);
  }
}

template <class Slots>
bool multiply_narrow_in(const Matmul& matmul) {
  const Matrix& left = matmul.left;
  if (matmul.result.columns >= tile_columns || left.column_step != 1 ||
      left.columns % Slots::per_slot != 0 || left.row_step % Slots::per_slot != 0) {
    return false;
  }
  const int64_t slots = left.columns / Slots::per_slot;
  const Block block{thread_scratch(slots * tile_columns), slots};
  pack_block<Slots>(view_of(matmul.right), block.data);
  parallel_ranges(left.rows, 4 * rows_at_once, [&](int64_t row, int64_t end) {
    for (; row + rows_at_once <= end; row += rows_at_once) {
      multiply_rows<Slots, rows_at_once>(matmul, block, row);
    }
    for (; row + 4 <= end; row += 4) {
      multiply_rows<Slots, 4>(matmul, block, row);
    }
    for (; row < end; ++row) {
      multiply_rows<Slots, 1>(matmul, block, row);
    }
  });
  return true;
}

}  // namespace

bool multiply_narrow(const Matmul& matmul) {
#ifdef __AVX512F__
  if (matmul.left.values.type == Type::bf16) {
    return multiply_narrow_in<Pairs>(matmul);
  }
#endif
  return multiply_narrow_in<Singles>(matmul);
}

}  // namespace trainer::cpu::TRAINER_ISA
