// The part of CUDA that the kernels use, on the host, so that their own source runs in the tests.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(threads)
// Blocks run one after the other.
#define __shared__ static

namespace trainer::cuda {

struct Grid;

struct Index {
  unsigned x = 0;
  unsigned y = 0;
};
struct alignas(8) uint2 {
  uint32_t words[2];
};
struct alignas(16) uint4 {
  uint32_t words[4];
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int distance);

template <class Words>
void __stwb(Words* to, Words words) {
  *to = words;
}
inline float __uint_as_float(uint32_t bits) {
  return std::bit_cast<float>(bits);
}
inline _Float16 __ushort_as_half(uint16_t bits) {
  return std::bit_cast<_Float16>(bits);
}
inline uint16_t __half_as_ushort(_Float16 value) {
  return std::bit_cast<uint16_t>(value);
}
inline float __half2float(_Float16 value) {
  return static_cast<float>(value);
}
inline _Float16 __float2half_rn(float value) {
  return static_cast<_Float16>(value);
}
inline uint16_t __bfloat16_as_ushort(uint16_t bits) {
  return bits;
}
inline uint16_t __float2bfloat16_rn(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
}
struct float2 {
  float x;
  float y;
};
enum __nv_saturation_t { __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
uint16_t __nv_cvt_float2_to_fp8x2(float2 values, __nv_saturation_t saturation,
                                  __nv_fp8_interpretation_t format);
inline float __expf(float x) {
  return std::exp(x);
}
inline float __fdividef(float dividend, float divisor) {
  return dividend / divisor;
}
inline float rsqrtf(float x) {
  return 1 / std::sqrt(x);
}
// NOLINTEND(readability-identifier-naming)

/// Calls `thread` for every thread of the grid, now or in each replay. Throws for a grid that CUDA
/// would refuse, and if some threads wait at a barrier that others never reach.
void run_grid(const Grid& grid, const std::function<void()>& thread);

template <class Arguments>
void launch(void (*kernel)(Arguments), const Grid& grid, const Arguments& arguments) {
  run_grid(grid, [=] { kernel(arguments); });
}

}  // namespace trainer::cuda
