// Kernels that copy, mask or add up whole rows of a matrix:
//   convert: y = x in another type          sum_columns: y[c] = sum over r of x[r, c]
//   dropout: y = keep x / (1 - p), [B, TC]  look_up: y[t] = table[id[t]], [V, C] to [BT, C]
//   look_up_backward: dtable[id[t]] += dy[t]
#include "../memory_pool.h"
#include "../threads.h"
#include "packed.h"
#include "row_mask.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

template <class Element>
void set_or_add(const Element* from, int64_t count, float* to, bool add) {
  for_vectors(count, [=](int64_t index, auto extent) {
    const Floats values = load(from + index, extent);
    store(to + index, add ? load(to + index, extent) + values : values, extent);
  });
}

// Four rows at a time, to load and store the sums less often.
template <class Element>
void sum_rows(const Element* from, int64_t rows, int64_t step, int64_t columns, GradientSum sums) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4, from += 4 * step, sums.accumulate = true) {
    for_vectors(columns, [=](int64_t index, auto extent) {
      const Floats four =
          (load(from + index, extent) + load(from + step + index, extent)) +
          (load(from + (2 * step) + index, extent) + load(from + (3 * step) + index, extent));
      store(sums.data + index, sums.accumulate ? load(sums.data + index, extent) + four : four,
            extent);
    });
  }
  for (; row < rows; ++row, from += step, sums.accumulate = true) {
    set_or_add(from, columns, sums.data, sums.accumulate);
  }
}

}  // namespace

void convert(const Matrix& from, const Matrix& to) {
  with_weights(from.values, [&](auto source) {
    with_type(to.values, [&](auto* target) {
      parallel_ranges(from.rows, rows_per_task(from.columns), [&](int64_t first, int64_t end) {
        for (int64_t row = first; row < end; ++row) {
          for_vectors(from.columns, [&](int64_t index, auto extent) {
            store(target + (row * to.row_step) + index,
                  load(source + (row * from.row_step) + index, extent), extent);
          });
        }
      });
    });
  });
}

void sum_columns(const Matrix& matrix, GradientSum sums) {
  constexpr int64_t least_rows = 32;
  constexpr int64_t most_tasks = 128;
  constexpr int64_t columns_per_task = 1024;
  const int64_t width = matrix.columns;
  with_type(matrix.values, [&](const auto* values) {
    if (matrix.rows <= most_tasks) {
      parallel_ranges(width, columns_per_task, [&](int64_t first, int64_t end) {
        sum_rows(values + first, matrix.rows, matrix.row_step, end - first,
                 {sums.data + first, sums.accumulate});
      });
      return;
    }
    const int64_t rows = max(least_rows, divide_up(matrix.rows, most_tasks));
    const int64_t tasks = divide_up(matrix.rows, rows);
    const Buffer partial(tasks * width * sizeof(float));
    parallel_ranges(matrix.rows, rows, [&](int64_t first, int64_t end) {
      sum_rows(values + (first * matrix.row_step), end - first, matrix.row_step, width,
               {partial.as<float>() + (first / rows * width), false});
    });
    sum_columns({{partial.as<float>()}, tasks, width, width}, sums);
  });
}

void dropout(const Mask& mask, const Matrix& from, Values to) {
  const int64_t size = rows_per_task(1);
  const int64_t tasks_per_row = divide_up(from.columns, size);
  with_type(from.values, [&](const auto* source) {
    parallel(from.rows * tasks_per_row, [&](int64_t task) {
      const int64_t row = task / tasks_per_row;
      const int64_t first = task % tasks_per_row * size;
      const int64_t offset = (row * from.columns) + first;
      const RowMask row_mask(mask, row);
      for_vectors(min(size, from.columns - first), [&](int64_t index, auto extent) {
        store(typed_like(source, to) + offset + index,
              row_mask.apply(load(source + offset + index, extent), first + index), extent);
      });
    });
  });
}

void look_up(const Lookup& lookup, const float* table, float* result, bool accumulate) {
  const int64_t width = lookup.width;
  parallel_ranges(lookup.tokens, rows_per_task(width), [&](int64_t first, int64_t end) {
    for (int64_t token = first; token < end; ++token) {
      set_or_add(table + (lookup.ids[token] * width), width, result + (token * width), accumulate);
    }
  });
}

void look_up_backward(const Lookup& lookup, const float* result_gradient, GradientSum table) {
  const int64_t width = lookup.width;
  if (!table.accumulate) {
    parallel_ranges(lookup.rows, rows_per_task(width), [&](int64_t first, int64_t end) {
      std::memset(table.data + (first * width), 0, (end - first) * width * sizeof(float));
    });
  }
  // One task owns each row of the table, and adds to it in the order of the tokens.
  const int64_t owners = thread_count();
  parallel(owners, [&](int64_t owner) {
    for (int64_t token = 0; token < lookup.tokens; ++token) {
      if (const int64_t id = lookup.ids[token]; id % owners == owner) {
        set_or_add(result_gradient + (token * width), width, table.data + (id * width), true);
      }
    }
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
