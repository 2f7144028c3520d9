// The fp32 matrix product, in Goto's arrangement: a packed block of the right operand stays in the
// L2 cache while strips of the left one pass over it. What sets it apart is that the tiles prefetch
// all that the next strip and the next block will touch, so the multipliers rarely wait for memory.
// Each element is summed in the same order whatever the number of threads.
#include "../threads.h"
#include "table.h"
#include "tile.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int tile_vectors = lanes == 16 ? 4 : 2;
constexpr int tile_columns = tile_vectors * lanes;
constexpr int strip_rows = 6;
constexpr int64_t block_depth = 256;
// Processors without AVX-512 may have as little as 512 KiB of L2 cache.
constexpr int64_t block_columns = lanes == 16 ? 384 : 256;
constexpr int64_t line_floats = 16;
constexpr int64_t depth_per_prefetch = 4;

struct View {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;

  View part(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    return {data + (row * row_step) + (column * column_step), min(most_rows, rows - row),
            min(most_columns, columns - column), row_step, column_step};
  }
  /// The same memory, with a column step of 1.
  View as_stored() const {
    return column_step == 1 ? *this : View{data, columns, rows, column_step, 1};
  }
};

View view_of(const Matrix& matrix) {
  return {static_cast<float*>(matrix.values.data), matrix.rows, matrix.columns, matrix.row_step,
          matrix.column_step};
}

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

  /// Gives at least `wanted` addresses, and starts a new list.
  const float* const* take(int64_t wanted, const float* cached) {
    for (int64_t index = count_; index < wanted; ++index) {
      lines_[index] = cached;
    }
    count_ = 0;
    return lines_;
  }

 private:
  static constexpr int64_t capacity =
      block_columns / tile_columns * block_depth / depth_per_prefetch;
  const float* lines_[capacity];
  int64_t count_ = 0;
};

// Panels of [depth][tile_columns], one after the other; columns past the end are zeros.
void pack_block(const View& right, float* packed) {
  const int64_t depth = right.rows;
  const auto place = [&](int64_t row, int64_t column) {
    return packed + (column / tile_columns * depth * tile_columns) + (row * tile_columns) +
           (column % tile_columns);
  };
  if (right.columns % tile_columns != 0) {
    std::memset(place(0, right.columns / tile_columns * tile_columns), 0,
                depth * tile_columns * sizeof(float));
  }
  if (right.column_step == 1) {
    for (int64_t row = 0; row < depth; ++row) {
      for_vectors(right.columns, [&](int64_t column, auto extent) {
        store(place(row, column), load(right.data + (row * right.row_step) + column, extent));
      });
    }
    return;
  }
  for (int64_t column = 0; column < right.columns; column += lanes) {
    const float* from = right.data + (column * right.column_step);
    const int64_t present = right.columns - column;
    for_vectors(depth, [&](int64_t row, auto extent) {
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        square.rows[i] =
            i < present ? load(from + (i * right.column_step) + row, extent) : Floats{};
      }
      square.transpose();
      float* to = place(row, column);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (row + i < depth) {
          store(to + (i * tile_columns), square.rows[i]);
        }
      }
    });
  }
}

// A packed strip keeps the order of its source, with steps that the compiler knows. Strips are
// packed in groups: a transposed one covers only a part of each cache line that it touches.
template <bool ByRows>
struct StripLayout {
  static constexpr int64_t row_step = ByRows ? block_depth + line_floats : 1;
  static constexpr int64_t depth_step = ByRows ? 1 : strip_rows;
  static constexpr int64_t group_strips = ByRows ? 1 : 8;
  static constexpr int64_t group_rows = group_strips * strip_rows;
};
constexpr int64_t strip_floats = strip_rows * (block_depth + line_floats);

template <bool ByRows>
void pack_group(const View& left, float* packed) {
  using Layout = StripLayout<ByRows>;
  const View stored = left.as_stored();
  for (int64_t row = 0; row < stored.rows; ++row) {
    const float* from = stored.data + (row * stored.row_step);
    if constexpr (ByRows) {
      for_vectors(stored.columns, [&](int64_t index, auto extent) {
        store(packed + (row * Layout::row_step) + index, load(from + index, extent));
      });
    } else if (stored.columns == Layout::group_rows) {
#pragma GCC unroll 8
      for (int64_t strip = 0; strip < Layout::group_strips; ++strip) {
        std::memcpy(packed + (strip * strip_floats) + (row * strip_rows),
                    from + (strip * strip_rows),
                    (strip + 1 < Layout::group_strips ? 8 : strip_rows) * sizeof(float));
      }
    } else {
      float* to = packed + (row * strip_rows);
      int64_t first = 0;
      for (; first + strip_rows <= stored.columns; first += strip_rows, to += strip_floats) {
        std::memcpy(to, from + first, strip_rows * sizeof(float));
      }
      for (; first < stored.columns; ++first) {
        *to++ = from[first];
      }
    }
  }
}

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
void multiply_strip(const StripWork& work) {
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
#pragma GCC unroll 4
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

// Equal pieces of at most `most`, as multiples of `unit`.
int64_t even_size(int64_t count, int64_t most, int64_t unit) {
  return round_up(divide_up(count, divide_up(count, most)), unit);
}

template <bool ByRows>
void multiply_alone(const View& left, const View& right, const View& result, const float* bias,
                    bool accumulate) {
  using Layout = StripLayout<ByRows>;
  float* const group =
      thread_scratch((Layout::group_strips * strip_floats) + (block_depth * block_columns));
  float* const block = group + (Layout::group_strips * strip_floats);
  const int64_t depth = even_size(right.rows, block_depth, line_floats);
  const int64_t width = even_size(right.columns, block_columns, tile_columns);
  const int64_t strips = divide_up(left.rows, strip_rows);
  Prefetches prefetches;

  for (int64_t column = 0; column < right.columns; column += width) {
    for (int64_t k = 0; k < right.rows; k += depth) {
      const View source = right.part(k, column, depth, width);
      pack_block(source, block);
      const int64_t next_k = k + depth < right.rows ? k + depth : 0;
      const int64_t next_column = next_k == 0 ? column + width : column;
      const bool is_last = next_column >= right.columns;
      const View next =
          is_last ? View{} : right.part(next_k, next_column, depth, width).as_stored();
      const int64_t slots =
          divide_up(source.columns, tile_columns) * source.rows / depth_per_prefetch;
      // The next block comes in as late as it can, so that it is still in the cache when needed.
      const int64_t next_share = max(divide_up(next.rows, strips),
                                     slots / 4 / max(1, divide_up(next.columns, line_floats)));

      for (int64_t index = 0; index < strips; ++index) {
        const int64_t row = index * strip_rows;
        const int64_t in_group = index % Layout::group_strips;
        const float* const strip = group + (in_group * strip_floats);
        if (in_group == 0) {
          pack_group<ByRows>(left.part(row, k, Layout::group_rows, depth), group);
        }
        const int64_t next_row = row - (in_group * strip_rows) + Layout::group_rows;
        if (index + 1 < strips) {
          prefetches.add(result.part(row + strip_rows, column, strip_rows, width));
        } else if (!is_last) {
          prefetches.add(result.part(0, next_column, strip_rows, width));
        }
        if (next_row < left.rows || !is_last) {
          const View coming = next_row < left.rows
                                  ? left.part(next_row, k, Layout::group_rows, depth)
                                  : left.part(0, next_k, Layout::group_rows, depth);
          const int64_t share = divide_up(depth, Layout::group_strips);
          if (in_group * share < coming.columns) {
            prefetches.add(coming.part(0, in_group * share, coming.rows, share));
          }
        }
        if (const int64_t first = (strips - 1 - index) * next_share; first < next.rows) {
          prefetches.add(next.part(first, 0, next_share, next.columns));
        }
        StripWork work{strip, block, source.rows, result.part(row, column, strip_rows, width)};
        if (k > 0 || accumulate) {
          work.addend = work.result.data;
          work.addend_step = result.row_step;
        } else if (bias != nullptr) {
          work.addend = bias + column;
        }
        work.prefetches = prefetches.take(slots, strip);
        multiply_strip<ByRows, strip_rows>(work);
      }
    }
  }
}

struct Piece {
  int64_t rows;
  int64_t columns;
};

// The share of the result for one thread: the one with the least sums and packing.
Piece piece_for_each_thread(int64_t rows, int64_t columns) {
  constexpr int64_t sums_per_packed_element = 24;
  const auto cost = [](Piece piece) {
    return (piece.rows * piece.columns) + (sums_per_packed_element * (piece.rows + piece.columns));
  };
  const int64_t threads = thread_count();
  Piece best{rows, columns};
  for (int64_t across = 1; across <= threads; ++across) {
    const Piece piece{round_up(divide_up(rows, threads / across), 4),
                      round_up(divide_up(columns, across), tile_columns)};
    best = cost(piece) < cost(best) ? piece : best;
  }
  return best;
}

}  // namespace

void multiply(const Product& product) {
  const View left = view_of(product.left);
  const View right = view_of(product.right);
  const View result = view_of(product.result);
  const Piece piece = piece_for_each_thread(result.rows, result.columns);
  const int64_t across = divide_up(result.columns, piece.columns);
  parallel(divide_up(result.rows, piece.rows) * across, [&](int64_t index) {
    const int64_t row = index / across * piece.rows;
    const int64_t column = index % across * piece.columns;
    (left.column_step == 1
         ? multiply_alone<true>
         : multiply_alone<false>)(left.part(row, 0, piece.rows, left.columns),
                                  right.part(0, column, right.rows, piece.columns),
                                  result.part(row, column, piece.rows, piece.columns),
                                  product.bias != nullptr ? product.bias + column : nullptr,
                                  product.accumulate);
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
