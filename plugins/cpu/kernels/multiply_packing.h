// Packing: the layouts into which a matmul copies its operands, so that a tile reads both in order.
#pragma once

#include "multiply_view.h"
#include "slots.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int tile_vectors = lanes == 16 ? 4 : 2;
inline constexpr int tile_columns = tile_vectors * lanes;
inline constexpr int strip_rows = 6;

/// Panels of [slots][tile_columns], one after the other; columns past the end are zeros.
struct Block {
  float* data;
  int64_t slots;

  float* at(int64_t slot, int64_t column) const {
    return data + (((column / tile_columns * slots) + slot) * tile_columns) +
           (column % tile_columns);
  }
};

/// The step from the line at `depth` to the one that shares its slots, or 0 past the end.
inline int64_t step_to_partner(const View& lines, int64_t depth) {
  return depth + 1 < lines.rows ? lines.row_step : 0;
}

template <class Slots, class Pointer>
void pack_rows(Pointer values, const View right, const Block block) {
  // The panels are a power of two apart, so one row at a time would write to one cache set.
  constexpr int64_t slots_at_once = 8;
  for (int64_t first = 0; first < block.slots; first += slots_at_once) {
    const int64_t end = min(first + slots_at_once, block.slots);
    for (int64_t column = 0; column < right.columns; column += tile_columns) {
      float* to = block.at(first, column);
      const int64_t present = right.columns - column;
      for (int64_t slot = first; slot < end; ++slot, to += tile_columns) {
        const Pointer from = values + (slot * Slots::per_slot * right.row_step) + column;
        const int64_t next = step_to_partner(right, slot * Slots::per_slot);
        const auto move = [&](int64_t offset, auto extent) {
          store(to + offset, Slots::across(from + offset, next, extent));
        };
        if (present >= tile_columns) {
#pragma GCC unroll 4
          for (int offset = 0; offset < tile_columns; offset += lanes) {
            move(offset, Whole{});
          }
        } else {
          for_vectors(present, move);
        }
      }
    }
  }
}

template <class Slots, class Pointer>
void pack_columns(Pointer values, const View right, const Block block) {
  for (int64_t column = 0; column < right.columns; column += lanes) {
    const auto move = [&](int64_t slot, int64_t depth,
                          int64_t columns) __attribute__((always_inline)) {
      const Pointer from = values + (column * right.column_step) + (slot * Slots::per_slot);
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        square.rows[i] =
            i < columns ? Slots::along(from + (i * right.column_step), depth) : Floats{};
      }
      square.transpose();
      float* const to = block.at(slot, column);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (i * Slots::per_slot < depth) {
          store(to + (i * tile_columns), square.rows[i]);
        }
      }
    };
    for (int64_t slot = 0; slot < block.slots; slot += lanes) {
      const int64_t depth = right.rows - (slot * Slots::per_slot);
      if (depth >= lanes * Slots::per_slot && column + lanes <= right.columns) {
        move(slot, lanes * Slots::per_slot, lanes);
      } else {
        move(slot, depth, right.columns - column);
      }
    }
  }
}

template <class Slots>
void pack_block(const View& right, float* packed) {
  const Block block{packed, divide_up(right.rows, Slots::per_slot)};
  if (right.columns % tile_columns != 0) {
    std::memset(block.at(0, right.columns / tile_columns * tile_columns), 0,
                block.slots * tile_columns * sizeof(float));
  }
  with_weights(right.values, [&](auto values) {
    right.column_step == 1 ? pack_rows<Slots>(values, right, block)
                           : pack_columns<Slots>(values, right, block);
  });
}

// A packed strip keeps the order of its source, with steps that the compiler knows. Strips are
// packed in groups: a transposed one covers only a part of each cache line that it touches.
template <class Slots, bool ByRows>
struct StripLayout {
  // A deep block spares a bf16 result its partial sums, and a wide one packs the strips less often.
  // Processors without AVX-512 may have as little as 512 KiB of L2 cache.
  static constexpr bool is_deep = ByRows && Slots::per_slot > 1;
  static constexpr int64_t block_slots = is_deep ? 384 : 256;
  static constexpr int64_t block_columns = is_deep || lanes < 16 ? 256 : 384;

  /// Two transposed strips of pairs share each vector, which then is interleaved and stored whole.
  static constexpr int64_t abreast = ByRows ? 1 : Slots::per_slot;
  static constexpr int64_t row_step = ByRows ? block_slots + line_floats : 1;
  static constexpr int64_t slot_step = ByRows ? 1 : abreast > 1 ? lanes : strip_rows;
  /// For pairs an odd number of cache lines, so that the strips of a group are in different sets.
  static constexpr int64_t floats =
      (ByRows ? strip_rows : slot_step) * (block_slots + line_floats + abreast - 1);
  static constexpr int64_t group_strips = ByRows ? 1 : 8 * abreast;
  static constexpr int64_t group_rows = group_strips * strip_rows;
  static constexpr int64_t group_floats = group_strips / abreast * floats;

  static int64_t start_of(int64_t strip) {
    return (strip / abreast * floats) + (strip % abreast * strip_rows);
  }
};

template <class Slots, class Layout>
void pack_strip(const View stored, float* packed) {
  constexpr int64_t at_once = lanes * Slots::per_slot;
  const auto* from = static_cast<const Slots::Element*>(stored.values.data);
  for (int64_t row = 0; row < stored.rows; ++row, from += stored.row_step) {
    float* to = packed + (row * Layout::row_step);
    int64_t depth = 0;
    for (; depth + at_once <= stored.columns; depth += at_once, to += lanes) {
      store(to, Slots::along(from + depth, at_once));
    }
    if (depth < stored.columns) {
      store(to, Slots::along(from + depth, stored.columns - depth));
    }
  }
}

template <class Layout>
void pack_transposed_singles(const View stored, float* packed) {
  const auto* from = static_cast<const float*>(stored.values.data);
  for (int64_t depth = 0; depth < stored.rows; ++depth, from += stored.row_step) {
    float* to = packed + (depth * strip_rows);
    int64_t first = 0;
    // One move of 8 is faster than two that add up to 6, and the next slot overwrites the excess.
#pragma GCC unroll 4
    for (; first + 8 <= stored.columns; first += strip_rows, to += Layout::floats) {
      std::memcpy(to, from + first, 8 * sizeof(float));
    }
    if (first + strip_rows <= stored.columns) {
      std::memcpy(to, from + first, strip_rows * sizeof(float));
      first += strip_rows;
      to += Layout::floats;
    }
    for (; first < stored.columns; ++first) {
      *to++ = from[first];
    }
  }
}

template <class Slots, class Layout>
void pack_transposed_pairs(const View stored, float* packed) {
  constexpr int64_t at_once = Layout::abreast * strip_rows;
  const auto* from = static_cast<const Bf16*>(stored.values.data);
  for (int64_t depth = 0; depth < stored.rows; depth += 2, packed += lanes) {
    const Bf16* const line = from + (depth * stored.row_step);
    const int64_t next = step_to_partner(stored, depth);
    float* to = packed;
    int64_t first = 0;
    for (; first + lanes <= stored.columns; first += at_once, to += Layout::floats) {
      store(to, Slots::across(line + first, next, Whole{}));
    }
    for (; first < stored.columns; first += at_once, to += Layout::floats) {
      store(to, Slots::across(line + first, next, Part{stored.columns - first}));
    }
  }
}

template <class Slots, bool ByRows>
void pack_group(const View& left, float* packed) {
  using Layout = StripLayout<Slots, ByRows>;
  if constexpr (ByRows) {
    pack_strip<Slots, Layout>(left, packed);
  } else if constexpr (Slots::per_slot == 1) {
    pack_transposed_singles<Layout>(left.as_stored(), packed);
  } else {
    pack_transposed_pairs<Slots, Layout>(left.as_stored(), packed);
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
