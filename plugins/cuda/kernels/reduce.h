// Reductions over a block. Every thread must call them, and every thread gets the result.
#pragma once

#include <cfloat>
#include <cmath>

#include "packs.h"

namespace trainer::cuda {

inline constexpr int warp_size = 32;

/// Whole warps, for `items` of which a thread takes `each_takes`.
inline int threads_for(int64_t items, int64_t each_takes, int64_t most) {
  const int64_t threads = divide_up(items, each_takes * warp_size) * warp_size;
  return static_cast<int>(threads < most ? threads : most);
}

template <int Size, class Combine>
__device__ Floats<Size> reduce_warp(Floats<Size> values, Combine combine) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    values = each<Size>(
        [&](int i) { return combine(values[i], __shfl_xor_sync(~0U, values[i], distance)); });
  }
  return values;
}

template <int Size, class Combine>
__device__ Floats<Size> reduce_block(Floats<Size> values, float identity, Combine combine) {
  __shared__ Floats<Size> of_warps[warp_size];
  const unsigned lane = threadIdx.x % warp_size;
  values = reduce_warp(values, combine);
  __syncthreads();  // The last reduction may still be being read.
  if (lane == 0) {
    of_warps[threadIdx.x / warp_size] = values;
  }
  __syncthreads();
  const bool has_warp = lane < blockDim.x / warp_size;
  return reduce_warp(each<Size>([&](int i) { return has_warp ? of_warps[lane][i] : identity; }),
                     combine);
}

template <int Size>
__device__ Floats<Size> block_sums(const Floats<Size>& values) {
  return reduce_block(values, 0, [](float a, float b) { return a + b; });
}

__device__ inline float block_sum(float value) {
  return block_sums(Floats<1>{value})[0];
}

/// Infinite for a NaN, which fmaxf would drop.
__device__ inline float magnitude_of(float value) {
  return fabsf(value) <= FLT_MAX ? fabsf(value) : INFINITY;
}

__device__ inline float block_max(float value) {
  return reduce_block(Floats<1>{value}, -FLT_MAX, [](float a, float b) { return fmaxf(a, b); })[0];
}

}  // namespace trainer::cuda
