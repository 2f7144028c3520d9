// The matmul's inner loops: result = addend + strip × block, for up to 6 rows of the left operand.
#pragma once

#include <utility>

#include "multiply_packing.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int64_t slots_per_prefetch = lanes == 16 ? 4 : 8;

// The cache lines that the tiles of one strip will ask for, one at a time, between their sums.
template <class Layout>
class Prefetches {
 public:
  void add(const View& view) {
    const View stored = view.as_stored();
    const int64_t lines = stored.row_lines();
    if (lines == 1) {
      for (int64_t row = 0; row < stored.rows && count_ < capacity; ++row) {
        lines_[count_++] = stored.address(row, stored.columns - 1);
      }
      return;
    }
    for (int64_t row = 0; row < stored.rows && count_ + lines <= capacity; ++row) {
      const void** const to = lines_ + count_;
      const std::byte* const from = stored.address(row, 0);
      for (int64_t line = 0; line < lines; ++line) {
        to[line] = from + (line * line_floats * sizeof(float));
      }
      count_ += lines;
    }
  }

  /// Ends the list with `cached`, a line that needs no fetching, and starts a new one.
  const void* const* take(const void* cached) {
    for (int64_t index = count_; index < stale_; ++index) {
      lines_[index] = cached;
    }
    stale_ = std::exchange(count_, 0);
    return lines_;
  }

 private:
  static constexpr int64_t capacity =
      Layout::block_columns / tile_columns * Layout::block_slots / slots_per_prefetch;
  const void* lines_[capacity];
  int64_t count_ = 0;
  int64_t stale_ = capacity;
};

// One strip against one block. The sums are added to `addend`, if it has data.
struct StripWork {
  const float* strip;
  const float* block;
  int64_t slots;
  View result;
  View addend;
  const void* const* prefetches;
};

template <class Slots, bool ByRows, int Rows>
[[gnu::noinline, gnu::flatten]] void multiply_strip(const StripWork& work) {
  using Layout = StripLayout<Slots, ByRows>;
  if constexpr (Rows > 1) {
    if (work.result.rows < Rows) {
      return multiply_strip<Slots, ByRows, Rows - 1>(work);
    }
  }
  const float* right = work.block;
  const void* const* prefetch = work.prefetches;
  for (int64_t column = 0; column < work.result.columns; column += tile_columns) {
    Tile<Rows, tile_vectors> tile;
    const float* left = work.strip;
    const auto advance = [&] {
      tile.template add<Slots::add>(left, Layout::row_step, right);
      left += Layout::slot_step;
      right += tile_columns;
    };
    for (int64_t left_over = work.slots / slots_per_prefetch; left_over > 0; --left_over) {
      __builtin_prefetch(*prefetch++, 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < slots_per_prefetch; ++i) {
        advance();
      }
    }
    for (int64_t left_over = work.slots % slots_per_prefetch; left_over > 0; --left_over) {
      advance();
    }

    finish_tile<Slots, tile_columns>(tile, work.addend, work.result, column);
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
