// The matmul: result [M, N] = left [M, K] × right [K, N], plus a bias [N] or the old result. As in
// GotoBLAS, a packed block of the right operand stays in the L2 cache while strips of the left one
// pass over it. The tiles prefetch the next strip and block, so they rarely wait for memory.
//
// Each thread starts on its own piece of the result, and then joins a slower neighbour. Every
// element is summed in the same order whoever does the work.
#include <atomic>
#include <new>
#include <thread>

#include "../threads.h"
#include "multiply_strip.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

struct Piece {
  int64_t rows;
  int64_t columns;
};

// The share of the result for one thread: the one with the least sums and packing.
Piece piece_for_each_thread(int64_t rows, int64_t columns, int64_t threads, int64_t column_unit) {
  constexpr int64_t sums_per_packed_element = 24;
  const auto cost = [](Piece piece) {
    return (piece.rows * piece.columns) + (sums_per_packed_element * (piece.rows + piece.columns));
  };
  Piece best{rows, columns};
  for (int64_t across = 1; across <= threads; ++across) {
    const Piece piece{round_up(divide_up(rows, threads / across), 4),
                      round_up(divide_up(columns, across), column_unit)};
    best = cost(piece) < cost(best) ? piece : best;
  }
  return best;
}

// What a thread keeps from one task to the next.
template <class Layout>
struct Workbench {
  alignas(64) float block[Layout::block_slots * Layout::block_columns];
  alignas(64) float strips[Layout::group_floats];
  Prefetches<Layout> prefetches;
  /// Where `block` was packed from.
  const void* block_source = nullptr;
};

// A band of the left operand times a block of the right one.
struct Task {
  View left{};
  View right{};
  /// What the sums are added to, if it has data, and where they go.
  View addend{};
  View result{};
  int64_t piece = 0;
  int64_t band = 0;
  /// Counts the blocks that its band has met before.
  int32_t turn = 0;
  /// In a symmetric result, its first row's column on the diagonal. Otherwise past its columns.
  int64_t diagonal = 0;
};

// Tasks are numbered by piece, then panel of columns, then layer in depth, then band.
template <class Slots, bool ByRows>
class Multiplication {
 public:
  /// If it `is_alone`, the calling thread does all the work.
  Multiplication(const Matmul& matmul, bool is_alone)
      : matmul_(matmul),
        is_alone_(is_alone),
        threads_(is_alone ? 1 : thread_count()),
        left_(view_of(matmul.left)),
        right_(view_of(matmul.right)),
        result_(view_of(matmul.result)),
        piece_(
            piece_for_each_thread(result_.rows, result_.columns, threads_, unit_for(tile_columns))),
        depth_(even_size(right_.rows, Layout::block_slots * Slots::per_slot,
                         unit_for(line_floats * Slots::per_slot))),
        width_(even_size(piece_.columns, Layout::block_columns, unit_for(tile_columns))),
        bands_(divide_up(piece_.rows, band_rows)),
        layers_(divide_up(right_.rows, depth_)),
        panels_(divide_up(piece_.columns, width_)) {
    // A task must not allocate: if it failed, the next layer's would wait for ever.
    const int64_t bench_floats = threads_ * sizeof(Bench) / sizeof(float);
    const bool sums_apart = layers_ > 1 && result_.values.type != Type::f32;
    const int64_t sum_floats = sums_apart ? threads_ * piece_.rows * width_ : 0;
    float* const memory = thread_scratch(bench_floats + sum_floats + (threads_ * bands_));
    benches_ = new (memory) Bench[threads_];
    partial_sums_ = sums_apart ? memory + bench_floats : nullptr;
    turns_done_ = new (memory + bench_floats + sum_floats) int32_t[threads_ * bands_]();
  }

  void run() const {
    const int64_t tasks = threads_ * panels_ * layers_ * bands_;
    if (!is_alone_) {
      parallel(tasks, [&](int64_t index) { run_task(index); });
      return;
    }
    for (int64_t index = 0; index < tasks; ++index) {
      run_task(index);
    }
  }

 private:
  using Layout = StripLayout<Slots, ByRows>;
  using Bench = Workbench<Layout>;
  static constexpr int64_t band_strips = ByRows ? 4 : Layout::group_strips;
  static constexpr int64_t band_rows = band_strips * strip_rows;

  /// A packed operand is cut only between its blocks.
  int64_t unit_for(int64_t least) const {
    return packing_of(right_.values.type) != Packing::none ? packed_block : least;
  }

  /// Empty past the edge of the result.
  Task task_at(int64_t index) const {
    const int64_t band = index % bands_;
    const int64_t layer = index / bands_ % layers_;
    const int64_t panel = index / bands_ / layers_ % panels_;
    const int64_t piece = index / bands_ / layers_ / panels_;
    const int64_t across = divide_up(result_.columns, piece_.columns);
    const int64_t row = (piece / across * piece_.rows) + (band * band_rows);
    const int64_t column = (piece % across * piece_.columns) + (panel * width_);
    if (row >= result_.rows || column >= result_.columns) {
      return {};
    }
    const int64_t rows = min(band_rows, piece_.rows - (band * band_rows));
    const int64_t columns = min(width_, piece_.columns - (panel * width_));
    const View result = result_.part(row, column, rows, columns);
    View sums = result;
    if (partial_sums_ != nullptr) {
      sums.values = {partial_sums_ + (((piece * piece_.rows) + (band * band_rows)) * width_)};
      sums.row_step = width_;
    }
    return {
        .left = left_.part(row, layer * depth_, rows, depth_),
        .right = right_.part(layer * depth_, column, depth_, columns),
        .addend = layer > 0 ? sums : addend_of(matmul_.bias, matmul_.accumulate, result, column),
        .result = layer + 1 < layers_ ? sums : result,
        .piece = piece,
        .band = band,
        .turn = static_cast<int32_t>((panel * layers_) + layer),
        .diagonal = matmul_.is_symmetric ? row - column : width_};
  }

  /// Empty if it begins another piece.
  Task later_task(int64_t index) const {
    return index % (panels_ * layers_ * bands_) != 0 ? task_at(index) : Task{};
  }

  void run_task(int64_t index) const {
    const Task task = task_at(index);
    if (task.result.empty()) {
      return;
    }
    Bench& bench = benches_[is_alone_ ? 0 : thread_index()];
    if (std::exchange(bench.block_source, task.right.values.data) != task.right.values.data) {
      pack_block<Slots>(task.right, bench.block);
    }
    const Task next = later_task(index + 1);
    const View next_block = later_task(index - task.band + bands_).right.as_stored();

    // A piece's tasks are taken in order, so the band's turn before is at least under way.
    const std::atomic_ref<int32_t> turns_done(turns_done_[(task.piece * bands_) + task.band]);
    while (turns_done.load(std::memory_order_acquire) != task.turn) {
      std::this_thread::yield();
    }
    const int64_t rows = task.diagonal + task.left.rows > 0 ? task.left.rows : 0;
    for (int64_t strip = 0; strip * strip_rows < rows; ++strip) {
      prefetch_next_strip(task, strip, next, bench.prefetches);
      prefetch_next_block(task, strip, next_block, bench.prefetches);
      run_strip(task, strip, bench);
    }
    turns_done.store(task.turn + 1, std::memory_order_release);
  }

  void prefetch_next_strip(const Task& task, int64_t strip, const Task& next,
                           Prefetches<Layout>& prefetches) const {
    const bool is_last = (strip + 1) * strip_rows >= task.left.rows;
    const Task& then = is_last ? next : task;
    const int64_t row = is_last ? 0 : (strip + 1) * strip_rows;
    prefetches.add(then.result.part(row, 0, strip_rows, width_));
    if constexpr (ByRows) {
      prefetches.add(then.left.part(row, 0, strip_rows, depth_));
    } else if (const int64_t share = divide_up(depth_, band_strips);
               strip * share < next.left.columns) {
      prefetches.add(next.left.part(0, strip * share, band_rows, share));
    }
  }

  // As late as it can, so that the block is still in the cache when it is needed.
  void prefetch_next_block(const Task& task, int64_t strip, const View& block,
                           Prefetches<Layout>& prefetches) const {
    const int64_t strips = divide_up(piece_.rows, strip_rows);
    const int64_t chances = divide_up(task.right.columns, tile_columns) * task.right.rows /
                            Slots::per_slot / slots_per_prefetch;
    const int64_t share =
        max(divide_up(block.rows, strips), chances / 4 / max(1, block.row_lines()));
    const int64_t strips_left = strips - 1 - (task.band * band_strips) - strip;
    if (strips_left * share < block.rows) {
      prefetches.add(block.part(strips_left * share, 0, share, block.columns));
    }
  }

  void run_strip(const Task& task, int64_t strip, Bench& bench) const {
    const int64_t row = strip * strip_rows;
    const int64_t in_group = strip % Layout::group_strips;
    if (in_group == 0) {
      pack_group<Slots, ByRows>(task.left.part(row, 0, Layout::group_rows, depth_), bench.strips);
    }
    const int64_t columns = round_up(max(0, task.diagonal + row + strip_rows), tile_columns);
    multiply_strip<Slots, ByRows, strip_rows>(
        {.strip = bench.strips + Layout::start_of(in_group),
         .block = bench.block,
         .slots = divide_up(task.right.rows, Slots::per_slot),
         .result = task.result.part(row, 0, strip_rows, columns),
         .addend = task.addend.part(row, 0, strip_rows, width_),
         .prefetches = bench.prefetches.take(bench.strips)});
  }

  const Matmul& matmul_;
  bool is_alone_;
  int64_t threads_;
  View left_;
  View right_;
  View result_;
  Piece piece_;
  int64_t depth_;
  int64_t width_;
  int64_t bands_;
  int64_t layers_;
  int64_t panels_;
  Bench* benches_;
  /// For each piece, a panel in fp32, if the result is narrower and takes several layers.
  float* partial_sums_;
  /// For each band of each piece.
  int32_t* turns_done_;
};

template <class Slots>
void multiply_in(const Matmul& matmul, bool is_alone) {
  if (matmul.left.column_step == 1) {
    Multiplication<Slots, true>(matmul, is_alone).run();
  } else {
    Multiplication<Slots, false>(matmul, is_alone).run();
  }
}

void multiply_any(const Matmul& matmul, bool is_alone) {
#ifdef __AVX512F__
  if (matmul.left.values.type == Type::bf16) {
    return multiply_in<Pairs>(matmul, is_alone);
  }
#endif
  multiply_in<Singles>(matmul, is_alone);
}

}  // namespace

void multiply(const Matmul& matmul) {
  if (!multiply_narrow(matmul) && !multiply_short(matmul)) {
    multiply_any(matmul, /*is_alone=*/false);
  }
}

// Threads that share a small matmul each pack one of its operands, so one thread takes it whole.
// They share only those that would leave the others waiting.
void multiply_all(std::span<const Matmul> matmuls) {
  constexpr int64_t least_for_each_thread = 4;
  int64_t total = 0;
  for (const Matmul& matmul : matmuls) {
    total += products_in(matmul);
  }
  const int64_t most_alone = total / (least_for_each_thread * thread_count());
  for (const Matmul& matmul : matmuls) {
    if (products_in(matmul) > most_alone) {
      multiply_any(matmul, /*is_alone=*/false);
    }
  }
  parallel(std::ssize(matmuls), [&](int64_t index) {
    if (products_in(matmuls[index]) <= most_alone) {
      multiply_any(matmuls[index], /*is_alone=*/true);
    }
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
