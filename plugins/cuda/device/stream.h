// Gives LibTorch's current stream to the kernels, which are compiled without its headers.
#pragma once

#include <cuda_runtime_api.h>

namespace trainer::cuda {

cudaStream_t current_stream();

}  // namespace trainer::cuda
