// Rotates, quantizes and packs the operands of int8 matmuls, in one pass over their memory. Each
// lane works on a row of its own, so neither the rotation nor the largest magnitude needs a
// shuffle. A task's rotated values wait in the cache until their scales are known.
#include <vector>

#include "../threads.h"
#include "multiply_view.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

using recipe::block;

// The rows that a task takes of a transposed source: it then reads a few cache lines at a time.
constexpr int64_t rows_abreast = 64;
constexpr int most_groups = rows_abreast / lanes;
// The rotation takes two rounds, each of which fits the registers.
constexpr int first_round = 8;
constexpr int second_round = block / first_round;

template <int Size, int Distance = 1>
[[gnu::always_inline]] inline void transform(Floats (&values)[Size]) {
  if constexpr (Distance < Size) {
#pragma GCC unroll 8
    for (int index = 0; index < Size; ++index) {
      if ((index & Distance) == 0) {
        const Floats low = values[index];
        values[index] = low + values[index + Distance];
        values[index + Distance] = low - values[index + Distance];
      }
    }
    transform<Size, 2 * Distance>(values);
  }
}

template <class Fetch>
[[gnu::always_inline]] inline void begin_rotation(Floats* to, Fetch fetch) {
  Floats values[first_round];
#pragma GCC unroll 8
  for (int index = 0; index < first_round; ++index) {
    values[index] = fetch(index);
  }
  transform(values);
#pragma GCC unroll 8
  for (int index = 0; index < first_round; ++index) {
    to[index] = values[index];
  }
}

/// Magnitudes are compared by their bits, so that a NaN is the largest.
[[gnu::always_inline]] inline Ints end_rotation(Floats* of_block, Ints largest) {
#pragma GCC unroll 8
  for (int first = 0; first < first_round; ++first) {
    Floats values[second_round];
#pragma GCC unroll 4
    for (int index = 0; index < second_round; ++index) {
      values[index] = of_block[first + (index * first_round)];
    }
    transform(values);
#pragma GCC unroll 4
    for (int index = 0; index < second_round; ++index) {
      of_block[first + (index * first_round)] = values[index];
      const Ints magnitude = reinterpret_cast<Ints>(values[index]) & INT32_MAX;
      largest = magnitude > largest ? magnitude : largest;
    }
  }
  return largest;
}

/// One group of rows that run along memory. `length` vectors are written.
template <class Element>
Ints rotate_rows(const Element* from, const View source, int64_t length, Floats* rotated) {
  Ints largest{};
  for (int64_t depth = 0; depth < length; depth += block) {
    Floats* const to = rotated + depth;
    const auto fill = [&](auto fetch) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (int first = 0; first < block; first += lanes) {
        Square square;
#pragma GCC unroll 16
        for (int row = 0; row < lanes; ++row) {
          square.rows[row] = fetch(from + (row * source.row_step) + depth + first, row, first);
        }
        square.transpose();
        if constexpr (lanes >= first_round) {
#pragma GCC unroll 2
          for (int run = 0; run < lanes; run += first_round) {
            begin_rotation(to + first + run, [&](int index) { return square.rows[run + index]; });
          }
        } else {
          std::memcpy(to + first, square.rows, sizeof square.rows);
        }
      }
    };
    if (source.rows == lanes && depth + block <= source.columns) {
      fill([&](const Element* values, int /*row*/, int /*first*/) {
        // The processor does not follow so many short streams, so this asks for the next group.
        __builtin_prefetch(values + (lanes * source.row_step), 0, 2);
        return load(values);
      });
    } else {
      fill([&](const Element* values, int row, int first) {
        const int64_t present = row < source.rows ? source.columns - depth - first : 0;
        return load(values, Part{max(0, min(lanes, present))});
      });
    }
    for (int run = 0; lanes < first_round && run < block; run += first_round) {
      begin_rotation(to + run, [&](int index) { return to[run + index]; });
    }
    largest = end_rotation(to, largest);
  }
  return largest;
}

/// Several groups of rows that run across memory. Their vectors are `step` apart in `rotated`.
template <class Element>
void rotate_columns(const Element* from, const View source, int64_t length, Floats* rotated,
                    int64_t step, Ints* largest) {
  const int64_t line = source.column_step;
  for (int64_t depth = 0; depth < length; depth += block) {
    for (int64_t run = depth; run < depth + block; run += first_round) {
      for_vectors(source.rows, [&](int64_t row, auto extent) {
        const Element* const values = from + (run * line) + row;
        Floats* const to = rotated + (row / lanes * step) + run;
        if (run + first_round <= source.columns) {
          begin_rotation(to, [&](int index) {
            __builtin_prefetch(values + ((index + block) * line), 0, 2);
            return load(values + (index * line), extent);
          });
        } else {
          begin_rotation(to, [&](int index) {
            return run + index < source.columns ? load(values + (index * line), extent) : Floats{};
          });
        }
      });
    }
    for (int64_t group = 0; group * lanes < source.rows; ++group) {
      largest[group] = end_rotation(rotated + (group * step) + depth, largest[group]);
    }
  }
}

/// Turns one group's rotated values into bytes.
class Rounder {
 public:
  Rounder(Ints largest, Operand operand, Int8Method method) {
    const bool is_right = operand == Operand::right;
    const float levels =
        is_right && method == Int8Method::pairs ? recipe::levels / 2 : recipe::levels;
    // A magnitude that is not finite stays in the scale, and so reaches the result.
    const Floats magnitude = max(splat(recipe::least_magnitude), reinterpret_cast<Floats>(largest));
    inverse_ = levels / magnitude;
    scales_ = magnitude / (is_right ? levels * block : levels);
    signs_ = is_right || method == Int8Method::onednn ? 0x80808080U : 0;
  }

  Floats scales() const { return scales_; }

  /// Four values in each lane. They are also added to `sum`.
  [[gnu::always_inline]] Words pack(const Floats* values, Words& sum) const {
    // Adding this leaves 128 plus the nearest integer in the lowest byte, and zeros in the next.
    constexpr float rounder = 0x1.8p23F + 128;
    constexpr auto zero = __builtin_bit_cast(uint32_t, rounder);
    Words bytes[4];
#pragma GCC unroll 4
    for (int index = 0; index < 4; ++index) {
      bytes[index] = reinterpret_cast<Words>((values[index] * inverse_) + rounder);
    }
    sum += (bytes[0] + bytes[1]) + (bytes[2] + bytes[3]) - (4 * zero);
    const Words low = (bytes[0] | (bytes[1] << 8U)) & 0xffffU;
    return (low | ((bytes[2] | (bytes[3] << 8U)) << 16U)) ^ signs_;
  }

 private:
  Floats inverse_;
  Floats scales_;
  uint32_t signs_;
};

void write_piece(const Rounder rounder, const Floats* rotated, int64_t length, std::byte* piece) {
  auto* const vectors = reinterpret_cast<Words*>(piece);
  Words sum{};
  for (int64_t slot = 0; slot < length / 4; ++slot) {
    vectors[2 + slot] = rounder.pack(rotated + (4 * slot), sum);
  }
  vectors[0] = reinterpret_cast<Words>(rounder.scales());
  vectors[1] = -(sum << 7U);
}

void write_plain_rows(const Rounder rounder, const Floats* rotated, const Int8Matrix& to,
                      int64_t span, int64_t first_row) {
  const int64_t slots = to.length_of(span) / 4;
  store(to.plain_scales_at(span) + first_row, rounder.scales());
  auto* const rows = reinterpret_cast<float*>(to.plain_row_at(span, first_row));
  Words unused{};
  for (int64_t first = 0; first < slots; first += lanes) {
    const Part extent{min(lanes, slots - first)};
    Square square{};
    for (int64_t slot = 0; slot < extent.count; ++slot) {
      square.rows[slot] =
          reinterpret_cast<Floats>(rounder.pack(rotated + (4 * (first + slot)), unused));
    }
    square.transpose();
    for (int row = 0; row < lanes; ++row) {
      store(rows + (row * slots) + first, square.rows[row], extent);
    }
  }
}

struct Task {
  const Quantization* job;
  int64_t span;
  int64_t first_row;
};

void run(const Task& task, Int8Method method) {
  const auto& [from, to, operand] = *task.job;
  const View source =
      view_of(from).part(task.first_row, task.span * to.span(), rows_abreast, to.span());
  const int64_t length = to.length_of(task.span);
  // The groups are an odd number of vectors apart, and so begin in different cache sets.
  const int64_t step = length + 1;
  auto* const rotated = reinterpret_cast<Floats*>(thread_scratch(step * rows_abreast));
  const auto write = [&](int64_t row, const Floats* values, Ints largest) {
    const Rounder rounder(largest, operand, method);
    method == Int8Method::onednn
        ? write_plain_rows(rounder, values, to, task.span, task.first_row + row)
        : write_piece(rounder, values, length, to.piece_at(task.span, task.first_row + row));
  };
  with_type(source.values, [&](const auto* values) {
    if (source.column_step == 1) {
      for (int64_t row = 0; row < source.rows; row += lanes) {
        write(row, rotated,
              rotate_rows(values + (row * source.row_step), source.part(row, 0, lanes, length),
                          length, rotated));
      }
      return;
    }
    Ints largest[most_groups] = {};
    rotate_columns(values, source, length, rotated, step, largest);
    for (int64_t row = 0; row < source.rows; row += lanes) {
      write(row, rotated + (row / lanes * step), largest[row / lanes]);
    }
  });
}

}  // namespace

void quantize(std::span<const Quantization> jobs, Int8Method method) {
  // Consecutive tasks read neighbouring memory.
  std::vector<Task> tasks;
  for (const Quantization& job : jobs) {
    const int64_t spans = job.to.spans();
    const int64_t bands = divide_up(job.to.rows, rows_abreast);
    for (int64_t index = 0; index < spans * bands; ++index) {
      tasks.push_back(job.from.column_step == 1
                          ? Task{&job, index % spans, index / spans * rows_abreast}
                          : Task{&job, index / bands, index % bands * rows_abreast});
    }
  }
  parallel(std::ssize(tasks), [&](int64_t index) { run(tasks[index], method); });
}

}  // namespace trainer::cpu::TRAINER_ISA
