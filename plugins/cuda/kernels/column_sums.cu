// y[c] = sum over r of x[r, c], from [BT, C] to [C], for the gradients of biases and norm weights.
// One kernel leaves a row of partial sums for each block, and a second adds those up.
#include "tiles.h"

namespace trainer::cuda {
namespace {

struct ColumnSums {
  Matrix matrix;
  float* partials;
};

template <class Element, int Size>
__global__ void start_kernel(ColumnSums call) {
  const auto* const values = static_cast<const Element*>(call.matrix.data);
  const Floats<Size> sums = for_tiles<Size>(call.matrix, [&](int64_t row, int64_t column) {
    return load<Size>(values + (row * call.matrix.columns) + column);
  });
  store_partials(sums, call.matrix.columns, call.partials);
}

// A lane takes a column, and the warps share the rows.
__global__ __launch_bounds__(warp_size* warp_size) void finish_kernel(PartialSums call) {
  __shared__ float of_warps[warp_size][warp_size];
  const GradientSum target = blockIdx.y == 0 ? call.first : call.second;
  const unsigned lane = threadIdx.x % warp_size;
  const unsigned warp = threadIdx.x / warp_size;
  const int64_t column = (int64_t{blockIdx.x} * warp_size) + lane;
  const bool is_wanted = target.data != nullptr && column < call.columns;
  float sum = 0;
#pragma unroll 4
  for (int64_t row = warp; is_wanted && row < call.rows; row += warp_size) {
    sum += call.partials[(((blockIdx.y * call.rows) + row) * call.columns) + column];
  }
  of_warps[warp][lane] = sum;
  __syncthreads();
  if (is_wanted && warp == 0) {
    sum = sum_of(each<warp_size>([&](int other) { return of_warps[other][lane]; }));
    target.data[column] = target.accumulate ? target.data[column] + sum : sum;
  }
}

}  // namespace

void start_column_sums(const Matrix& matrix, float* partials) {
  with_packs(matrix.type, matrix.columns, [&](auto element, auto size) {
    launch(start_kernel<decltype(element), decltype(size)::value>, tile_grid(matrix, size, true),
           ColumnSums{matrix, partials});
  });
}

void finish_column_sums(const PartialSums& sums) {
  launch(finish_kernel,
         {divide_up(sums.columns, warp_size), sums.second.data != nullptr ? 2 : 1,
          warp_size * warp_size},
         sums);
}

}  // namespace trainer::cuda
