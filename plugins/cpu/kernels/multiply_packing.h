// The forms into which the fp32 product copies its operands, so that a tile reads both in order.
#pragma once

#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int tile_vectors = lanes == 16 ? 4 : 2;
inline constexpr int tile_columns = tile_vectors * lanes;
inline constexpr int strip_rows = 6;
inline constexpr int64_t block_depth = 256;
// Processors without AVX-512 may have as little as 512 KiB of L2 cache.
inline constexpr int64_t block_columns = lanes == 16 ? 384 : 256;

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
  bool empty() const { return rows <= 0 || columns <= 0; }
  /// The same memory, with a column step of 1.
  View as_stored() const {
    return column_step == 1 ? *this : View{data, columns, rows, column_step, 1};
  }
};

inline View view_of(const Matrix& matrix) {
  return {static_cast<float*>(matrix.values.data), matrix.rows, matrix.columns, matrix.row_step,
          matrix.column_step};
}

// Panels of [depth][tile_columns], one after the other; columns past the end are zeros.
inline void pack_block(const View right, float* packed) {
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
    // The panels are a power of two apart, so one row at a time would write to one cache set.
    constexpr int64_t rows_at_once = 8;
    for (int64_t first = 0; first < depth; first += rows_at_once) {
      const int64_t rows = min(rows_at_once, depth - first);
      for (int64_t column = 0; column < right.columns; column += tile_columns) {
        const float* from = right.data + (first * right.row_step) + column;
        float* to = place(first, column);
        const int64_t present = right.columns - column;
        for (int64_t row = 0; row < rows; ++row, from += right.row_step, to += tile_columns) {
          if (present >= tile_columns) {
#pragma GCC unroll 4
            for (int offset = 0; offset < tile_columns; offset += lanes) {
              store(to + offset, load(from + offset));
            }
          } else {
            std::memcpy(to, from, present * sizeof(float));
          }
        }
      }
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
inline constexpr int64_t strip_floats = strip_rows * (block_depth + line_floats);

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
      // One move of 8 is faster than two that add up to 6, and the next row overwrites the excess.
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

}  // namespace trainer::cpu::TRAINER_ISA
