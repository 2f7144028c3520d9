// y = fp8(scale x), with scale = the format's largest number / max |x|, for x [rows, columns].
// One kernel leaves the largest magnitude that each of its blocks saw. In the second every block
// finishes that reduction for itself, and writes a tile of y and of its transpose: cuBLAS wants the
// summed axis innermost in both operands, and the backward pass sums over the other axis.
#include <cmath>

#include "reduce.h"

namespace trainer::cuda {
namespace {

constexpr int fp8_threads = 256;
constexpr int tile_size = 128;
// A thread moves runs of as many bytes as one store takes.
constexpr int run_bytes = 16;
constexpr int runs_across = tile_size / run_bytes;
constexpr int rows_at_once = fp8_threads / runs_across;

struct Cast {
  Fp8Cast call;
  int64_t partials;
};

struct alignas(run_bytes) Run {
  uint32_t words[run_bytes / 4];
};

template <class Element>
__global__ void largest_kernel(Cast cast) {
  constexpr int size = alignment / sizeof(Element);
  const Matrix& input = cast.call.input;
  const auto* const values = static_cast<const Element*>(input.data);
  float largest = 0;
#pragma unroll 4
  for (int64_t index = ((int64_t{blockIdx.x} * fp8_threads) + threadIdx.x) * size;
       index < input.rows * input.columns; index += int64_t{gridDim.x} * fp8_threads * size) {
    const Floats<size> pack = load<size>(values + index);
#pragma unroll
    for (int i = 0; i < size; ++i) {
      largest = fmaxf(largest, magnitude_of(pack[i]));
    }
  }
  largest = block_max(largest);
  if (threadIdx.x == 0) {
    cast.call.partials[blockIdx.x] = largest;
  }
}

template <bool IsE5m2>
__device__ float scale_of(const Cast& cast) {
  float largest = cast.call.least_magnitude;
  for (int64_t index = threadIdx.x; index < cast.partials; index += fp8_threads) {
    largest = fmaxf(largest, cast.call.partials[index]);
  }
  return (IsE5m2 ? 57344.0F : 448.0F) / block_max(largest);
}

template <bool IsE5m2, class Element>
__device__ Run rounded_run(const Element* from, float scale) {
  constexpr int size = alignment / sizeof(Element);
  Run run{};
#pragma unroll
  for (int first = 0; first < run_bytes; first += size) {
    const Floats<size> pack = load<size>(from + first);
#pragma unroll
    for (int i = 0; i < size; i += 2) {
      const uint32_t pair =
          __nv_cvt_float2_to_fp8x2(float2{pack[i] * scale, pack[i + 1] * scale}, __NV_SATFINITE,
                                   IsE5m2 ? __NV_E5M2 : __NV_E4M3);
      run.words[(first + i) / 4] |= pair << (8 * (i % 4));
    }
  }
  return run;
}

__device__ void store_run(void* matrix, int64_t index, const Run& run) {
  __stwb(reinterpret_cast<uint4*>(static_cast<uint8_t*>(matrix) + index),
         __builtin_bit_cast(uint4, run));
}

template <class Element, bool IsE5m2>
__global__ void cast_kernel(Cast cast) {
  // A row's words are skewed by the run that it falls in, so that a column spreads over the banks.
  __shared__ uint32_t tile[tile_size][tile_size / 4];
  const auto word_at = [&](int row, int word) -> uint32_t& {
    return tile[row][(word + (row / run_bytes * 4)) % (tile_size / 4)];
  };
  const Fp8Cast& call = cast.call;
  const float scale = scale_of<IsE5m2>(cast);
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) {
    *call.inverse_scale = 1 / scale;
  }
  const int64_t top = int64_t{blockIdx.x} * tile_size;
  const int64_t left = int64_t{blockIdx.y} * tile_size;
  const int across = static_cast<int>(threadIdx.x % runs_across) * run_bytes;
  const int down = static_cast<int>(threadIdx.x / runs_across);
#pragma unroll
  for (int row = down; row < tile_size; row += rows_at_once) {
    const int64_t index = ((top + row) * call.input.columns) + left + across;
    const bool is_inside = top + row < call.input.rows && left + across < call.input.columns;
    const Run run =
        is_inside ? rounded_run<IsE5m2>(static_cast<const Element*>(call.input.data) + index, scale)
                  : Run{};
    if (is_inside && call.plain != nullptr) {
      store_run(call.plain, index, run);
    }
#pragma unroll
    for (int word = 0; word < run_bytes / 4; ++word) {
      word_at(row, (across / 4) + word) = run.words[word];
    }
  }
  if (call.transposed == nullptr) {
    return;
  }
  __syncthreads();
#pragma unroll
  for (int column = down; column < tile_size; column += rows_at_once) {
    Run run{};
#pragma unroll
    for (int i = 0; i < run_bytes; ++i) {
      const uint32_t byte = (word_at(across + i, column / 4) >> (8 * (column % 4))) & 0xffU;
      run.words[i / 4] |= byte << (8 * (i % 4));
    }
    if (left + column < call.input.columns && top + across < call.padded_rows) {
      store_run(call.transposed, ((left + column) * call.padded_rows) + top + across, run);
    }
  }
}

}  // namespace

void cast_to_fp8(const Fp8Cast& call) {
  const Matrix& input = call.input;
  const int64_t blocks = divide_up(input.rows * input.columns, int64_t{tile_size} * tile_size);
  const Cast cast{call, blocks < most_fp8_partials ? blocks : most_fp8_partials};
  with_type(input.type, [&](auto element) {
    using Element = decltype(element);
    launch(largest_kernel<Element>, {cast.partials, 1, fp8_threads}, cast);
    launch(call.is_e5m2 ? cast_kernel<Element, true> : cast_kernel<Element, false>,
           {divide_up(input.rows, tile_size), divide_up(input.columns, tile_size), fp8_threads},
           cast);
  });
}

}  // namespace trainer::cuda
