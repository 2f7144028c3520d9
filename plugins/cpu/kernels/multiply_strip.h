// The fp32 product's inner loops: a packed strip of the left operand times a packed block.
#pragma once

#include <utility>

#include "multiply_packing.h"
#include "tile.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int64_t depth_per_prefetch = lanes == 16 ? 4 : 8;

// The cache lines that the tiles of one strip will ask for, one at a time, between their sums.
class Prefetches {
 public:
  void add(const View& view) {
    const View stored = view.as_stored();
    const int64_t lines = divide_up(stored.columns, line_floats);
    if (lines == 1) {
      for (int64_t row = 0; row < stored.rows && count_ < capacity; ++row) {
        lines_[count_++] = stored.data + (row * stored.row_step) + stored.columns - 1;
      }
      return;
    }
    for (int64_t row = 0; row < stored.rows && count_ + lines <= capacity; ++row) {
      const float** to = lines_ + count_;
      for (int64_t line = 0; line < lines; ++line) {
        to[line] = stored.data + (row * stored.row_step) + (line * line_floats);
      }
      count_ += lines;
    }
  }

  /// Ends the list with `cached`, a line that needs no fetching, and starts a new one.
  const float* const* take(const float* cached) {
    for (int64_t index = count_; index < stale_; ++index) {
      lines_[index] = cached;
    }
    stale_ = std::exchange(count_, 0);
    return lines_;
  }

 private:
  static constexpr int64_t capacity =
      block_columns / tile_columns * block_depth / depth_per_prefetch;
  const float* lines_[capacity];
  int64_t count_ = 0;
  int64_t stale_ = capacity;
};

// One strip against one block. The sums are added to `addend`, if it has data.
struct StripWork {
  const float* strip;
  const float* block;
  int64_t depth;
  View result;
  const float* addend;
  int64_t addend_step;
  const float* const* prefetches;
};

template <bool ByRows, int Rows>
[[gnu::noinline]] void multiply_strip(const StripWork& work) {
  using Layout = StripLayout<ByRows>;
  if constexpr (Rows > 1) {
    if (work.result.rows < Rows) {
      return multiply_strip<ByRows, Rows - 1>(work);
    }
  }
  const float* right = work.block;
  const float* const* prefetch = work.prefetches;
  for (int64_t column = 0; column < work.result.columns; column += tile_columns) {
    Tile<Rows, tile_vectors> tile;
    const float* left = work.strip;
    const auto advance = [&] {
      tile.add(left, Layout::row_step, right);

      left += Layout::depth_step;
      right += tile_columns;
    };
    for (int64_t left_over = work.depth / depth_per_prefetch; left_over > 0; --left_over) {
      __builtin_prefetch(*prefetch++, 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < depth_per_prefetch; ++i) {
        advance();
      }
    }
    for (int64_t left_over = work.depth % depth_per_prefetch; left_over > 0; --left_over) {
      advance();
    }

    float* const to = work.result.data + column;
    const int64_t step = work.result.row_step;
    const int64_t addend_step = work.addend_step;
    const int64_t present = work.result.columns - column;
    if (present < tile_columns) {
      tile.for_each([&](int row, int offset, Floats sums) {
        const Part part{max(0, min(lanes, present - offset))};
        if (work.addend != nullptr) {
          sums += load(work.addend + column + (row * addend_step) + offset, part);
        }
        store(to + (row * step) + offset, sums, part);
      });
    } else if (work.addend != nullptr) {
      const float* const addend = work.addend + column;
      tile.for_each([&](int row, int offset, Floats sums) {
        store(to + (row * step) + offset, sums + load(addend + (row * addend_step) + offset));
      });
    } else {
      tile.for_each(
          [&](int row, int offset, Floats sums) { store(to + (row * step) + offset, sums); });
    }
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
