// The int8 matmul: result [M, N] = left [M, K] × right [N, K]ᵀ, on operands that `quantize` has
// packed. A task has a block of the result. For each span it keeps its panel of the right operand
// in the L2 cache, sums each tile in int32, and adds the scaled sums in fp32. Tasks share nothing,
// and the spans come in order, so no bit depends on the threads.
#include <vector>

#include "../threads.h"
#include "multiply_view.h"
#include "table.h"
#include "tile.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int tile_rows = lanes / 2;
constexpr int64_t slots_per_prefetch = 4;

// Each adds, in every lane, the products of four unsigned bytes and four signed ones. The
// instructions are spelt out so that the rest compiles without them.
struct Vnni {
  static constexpr int vectors = 3;

  [[gnu::always_inline]] static Ints add(Ints sum, Ints left, Ints right) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#elif defined(__AVX2__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(left), "x"(right));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      sum += ((left >> shift) & 0xff) * ((right << (24 - shift)) >> 24);
    }
#endif
    return sum;
  }
};

#ifdef __AVX2__
struct InPairs {
  static constexpr int vectors = lanes == 16 ? 3 : 2;

  [[gnu::always_inline]] static Ints add(Ints sum, Ints left, Ints right) {
    Ints products;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(products)
        : "v"(left), "v"(right), "v"(Ints{} + 0x10001));
    return sum;
  }
};
#else
struct InPairs : Vnni {};
#endif

/// Memory that is asked for evenly over so many turns.
class Stream {
 public:
  Stream(const std::byte* first, int64_t bytes, int64_t turns)
      : next_(first), step_(min(line_floats * sizeof(float), divide_up(bytes, turns))) {}

  void prefetch() { __builtin_prefetch(std::exchange(next_, next_ + step_), 0, 2); }

 private:
  const std::byte* next_;
  int64_t step_;
};

/// The tile of `finish_tile`, of which the result may have only the first rows.
template <int Vectors>
struct ScaledTile {
  Tile<tile_rows, Vectors> tile;
  int64_t rows;

  template <class Body>
  [[gnu::always_inline]] void for_each(Body body) {
    tile.for_each([&](int row, int offset, Floats& sums) {
      if (row < rows) {
        body(row, offset, sums);
      }
    });
  }
};

struct AnyType {
  template <class Body>
  static void with_elements(Values values, Body body) {
    with_type(values, body);
  }

  template <class Element, class Extent>
  static void store_sums(Element* to, Floats sums, Extent extent) {
    store(to, sums, extent);
  }
};

// Half of a piece of the left operand, against a panel of the right one.
struct Strip {
  const int32_t* left;
  const Ints* right;
  /// The vectors from one piece to the next.
  int64_t piece;
  int64_t slots;
  View addend;
  View result;
};

template <class Dot, int Vectors>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Strip& strip, int64_t column,
                                                   Stream (&streams)[2]) {
  if constexpr (Vectors > 1) {
    if (strip.result.columns - column <= (Vectors - 1) * lanes) {
      return multiply_tile<Dot, Vectors - 1>(strip, column, streams);
    }
  }
  const int64_t bytes = bytes_in(strip.result.values.type, Vectors * lanes);
  for (int row = 0; row < tile_rows; ++row) {
    for (int64_t byte = 0; byte < bytes; byte += line_floats * sizeof(float)) {
      __builtin_prefetch(strip.result.address(row, column) + byte, 1);
    }
  }

  const int64_t piece = strip.piece;
  const Ints* const pieces = strip.right + (column / lanes * piece);
  Ints sums[tile_rows][Vectors];
#pragma GCC unroll 24
  for (int index = 0; index < tile_rows * Vectors; ++index) {
    sums[index / Vectors][index % Vectors] = pieces[(index % Vectors * piece) + 1];
  }
  const int32_t* left = strip.left + (2 * lanes);
  const Ints* right = pieces + 2;
  auto [first, second] = streams;
  for (int64_t turns = strip.slots / slots_per_prefetch; turns > 0; --turns) {
    first.prefetch();
    second.prefetch();
#pragma GCC unroll 4
    for (int slot = 0; slot < slots_per_prefetch; ++slot, left += lanes, ++right) {
      Ints factors[Vectors];
#pragma GCC unroll 3
      for (int j = 0; j < Vectors; ++j) {
        factors[j] = right[j * piece];
      }
#pragma GCC unroll 8
      for (int i = 0; i < tile_rows; ++i) {
        const Ints factor = left[i] - Ints{};
#pragma GCC unroll 3
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = Dot::add(sums[i][j], factor, factors[j]);
        }
      }
    }
  }
  streams[0] = first;
  streams[1] = second;

  ScaledTile<Vectors> scaled{.rows = strip.result.rows};
  scaled.tile.for_each([&](int row, int offset, Floats& sum) {
    sum = __builtin_convertvector(sums[row][offset / lanes], Floats) *
          reinterpret_cast<Floats>(pieces[offset / lanes * piece]) *
          __builtin_bit_cast(float, strip.left[row]);
  });
  finish_tile<AnyType, Vectors * lanes>(scaled, strip.addend, strip.result, column);
}

struct Block {
  const Int8Matmul* matmul;
  int64_t row;
  int64_t column;
  View result;

  const std::byte* left_at(int64_t span) const { return matmul->left.piece_at(span, row); }
  const std::byte* panel_at(int64_t span) const { return matmul->right.piece_at(span, column); }
};

/// `next` and `next_span` say what this thread is likely to take afterwards.
template <class Dot>
void multiply_span(const Block& block, int64_t span, const View& addend, const View& result,
                   const Block& next, int64_t next_span) {
  constexpr int64_t tile_columns = Dot::vectors * lanes;
  const Int8Matrix& left = block.matmul->left;
  const int64_t row_bytes = Int8Matrix::header_bytes + left.span();
  const int64_t slots = left.length_of(span) / 4;
  const int64_t turns = divide_up(result.columns, tile_columns) * 2 * slots / slots_per_prefetch;
  const std::byte* const panel = block.panel_at(span);
  const std::byte* const next_panel = next.panel_at(next_span);
  Stream streams[2] = {{next_panel, next_panel != panel ? next.result.columns * row_bytes : 0,
                        turns * divide_up(result.rows, lanes)},
                       {nullptr, 0, 1}};
  for (int64_t row = 0; row < result.rows; row += tile_rows) {
    const std::byte* const piece = block.left_at(span) + (row / lanes * lanes * row_bytes);
    if (row % lanes == 0) {
      streams[1] = {
          row + lanes < result.rows ? piece + (lanes * row_bytes) : next.left_at(next_span),
          lanes * row_bytes, turns};
    }
    const Strip strip{.left = reinterpret_cast<const int32_t*>(piece) + (row % lanes),
                      .right = reinterpret_cast<const Ints*>(panel),
                      .piece = row_bytes / 4,
                      .slots = slots,
                      .addend = addend.part(row, 0, tile_rows, result.columns),
                      .result = result.part(row, 0, tile_rows, result.columns)};
    for (int64_t column = 0; column < result.columns; column += tile_columns) {
      multiply_tile<Dot, Dot::vectors>(strip, column, streams);
    }
  }
}

template <class Dot>
void multiply_block(const Block& block, const Block& next) {
  const Int8Matmul& matmul = *block.matmul;
  const int64_t spans = matmul.left.spans();
  View sums = block.result;
  if (spans > 1 && sums.values.type != Type::f32) {
    sums.row_step = round_up(sums.columns, line_floats);
    sums.values = {thread_scratch(sums.rows * sums.row_step)};
  }
  for (int64_t span = 0; span < spans; ++span) {
    const bool is_last = span + 1 == spans;
    multiply_span<Dot>(
        block, span,
        span > 0 ? sums : addend_of(matmul.bias, matmul.accumulate, block.result, block.column),
        is_last ? block.result : sums, is_last ? next : block, is_last ? 0 : span + 1);
  }
}

/// Consecutive blocks share their panel. Blocks shrink until there are `least_blocks` of them.
void cut_into_blocks(const Int8Matmul& matmul, int64_t least_blocks, std::vector<Block>& blocks) {
  // Two panels and a block of sums fit the L2 cache, which may be 512 KiB without AVX-512.
  constexpr int64_t panel_bytes = lanes == 16 ? 256 << 10 : 128 << 10;
  constexpr int64_t unit = 6 * lanes;
  const View result = view_of(matmul.result);
  int64_t most_rows = 192;
  int64_t most_columns = max(unit, min(4 * unit, panel_bytes / matmul.left.span() / unit * unit));
  while (divide_up(result.rows, most_rows) * divide_up(result.columns, most_columns) <
             least_blocks &&
         most_rows > 3 * lanes) {
    most_columns > most_rows&& most_columns > unit ? most_columns = round_up(most_columns / 2, unit)
                                                   : most_rows /= 2;
  }
  const int64_t rows = even_size(result.rows, most_rows, lanes);
  const int64_t columns = even_size(result.columns, most_columns, unit);
  for (int64_t column = 0; column < result.columns; column += columns) {
    for (int64_t row = 0; row < result.rows; row += rows) {
      blocks.push_back({&matmul, row, column, result.part(row, column, rows, columns)});
    }
  }
}

}  // namespace

void multiply_int8(std::span<const Int8Matmul> matmuls, Int8Method method) {
  constexpr int64_t blocks_for_each_thread = 4;
  std::vector<Block> blocks;
  for (const Int8Matmul& matmul : matmuls) {
    cut_into_blocks(matmul, divide_up(blocks_for_each_thread * thread_count(), std::ssize(matmuls)),
                    blocks);
  }
  parallel(std::ssize(blocks), [&](int64_t index) {
    const Block& next = blocks[min(index + 1, std::ssize(blocks) - 1)];
    method == Int8Method::vnni ? multiply_block<Vnni>(blocks[index], next)
                               : multiply_block<InPairs>(blocks[index], next);
  });
}

void scale_sums(const ScaledSums& call) {
  const View result = view_of(call.result);
  const View addend =
      call.bias != nullptr ? addend_of(call.bias, false, result, 0) : view_of(call.addend);
  with_type(addend.values, [&](const auto* addends) {
    with_type(result.values, [&](auto* results) {
      parallel_ranges(result.rows, rows_per_task(result.columns), [=](int64_t first, int64_t end) {
        for (int64_t row = first; row < end; ++row) {
          for_vectors(result.columns, [=](int64_t index, auto extent) {
            const Ints sums = reinterpret_cast<Ints>(
                load_bits<Floats>(call.sums + (row * result.columns) + index, extent));
            Floats values = __builtin_convertvector(sums, Floats) *
                            load(call.column_scales + index, extent) * call.row_scales[row];
            if (addends != nullptr) {
              values += load(addends + (row * addend.row_step) + index, extent);
            }
            store(results + (row * result.row_step) + index, values, extent);
          });
        }
      });
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
