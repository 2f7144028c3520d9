#pragma once

#include <cuda_runtime_api.h>

namespace trainer::cuda {

/// LibTorch's, for kernels, which are compiled without its headers.
cudaStream_t current_stream();

}  // namespace trainer::cuda
