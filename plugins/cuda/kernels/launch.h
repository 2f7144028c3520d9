// All that the kernels take from CUDA. Without nvcc, the tests supply the same names on the host.
#pragma once

#include <cstdint>

namespace trainer::cuda {

struct Grid {
  int64_t blocks_x = 1;
  int64_t blocks_y = 1;
  /// A multiple of the warp's size.
  int threads = 256;
};

}  // namespace trainer::cuda

#ifdef __CUDACC__

#include <stdexcept>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "../device/stream.h"

namespace trainer::cuda {

template <class Arguments>
void launch(void (*kernel)(Arguments), const Grid& grid, const Arguments& arguments) {
  const dim3 blocks(static_cast<unsigned>(grid.blocks_x), static_cast<unsigned>(grid.blocks_y));
  kernel<<<blocks, grid.threads, 0, current_stream()>>>(arguments);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(error));
  }
}

}  // namespace trainer::cuda

#else
#include "cuda_on_host.h"
#endif
