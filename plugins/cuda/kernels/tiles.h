// A way to cover a matrix that needs no division: a warp takes neighbouring packs of one row, and
// the warps of a block take neighbouring rows. A thread keeps its columns, and so can sum them.
#pragma once

#include "reduce.h"

namespace trainer::cuda {

inline constexpr int tile_rows = 8;

inline Grid tile_grid(const Matrix& matrix, int pack_size, bool sums_columns) {
  constexpr int64_t most_blocks = 8192;
  const int64_t blocks = divide_up(matrix.rows, tile_rows);
  return {divide_up(matrix.columns, int64_t{warp_size} * pack_size),
          sums_columns ? partial_rows(matrix.rows) : (blocks < most_blocks ? blocks : most_blocks),
          tile_rows * warp_size};
}

/// Calls `body(row, column)` for each of this thread's packs, and gives the sum of its results.
template <int Size, class Body>
__device__ Floats<Size> for_tiles(const Matrix& matrix, Body body) {
  const int64_t column = ((int64_t{blockIdx.x} * warp_size) + (threadIdx.x % warp_size)) * Size;
  Floats<Size> sums{};
  if (column < matrix.columns) {
    for (int64_t row = (blockIdx.y * tile_rows) + (threadIdx.x / warp_size); row < matrix.rows;
         row += gridDim.y * tile_rows) {
      sums = sums + body(row, column);
    }
  }
  return sums;
}

/// Adds up what `for_tiles` gave the warps, as this block's row of `partials`.
template <int Size>
__device__ void store_partials(const Floats<Size>& sums, int64_t columns, float* partials) {
  constexpr int tile_columns = warp_size * Size;
  static_assert(Size <= tile_rows, "a block needs a thread for each of its columns");
  __shared__ float of_warps[tile_rows][tile_columns];
#pragma unroll
  for (int index = 0; index < Size; ++index) {
    of_warps[threadIdx.x / warp_size][(threadIdx.x % warp_size * Size) + index] = sums[index];
  }
  __syncthreads();
  const int64_t column = (int64_t{blockIdx.x} * tile_columns) + threadIdx.x;
  if (threadIdx.x < tile_columns && column < columns) {
    partials[(blockIdx.y * columns) + column] =
        sum_of(each<tile_rows>([&](int warp) { return of_warps[warp][threadIdx.x]; }));
  }
}

}  // namespace trainer::cuda
