#include "nsight.h"

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

// The runtime has these, but their header comes in a package of its own.
extern "C" cudaError_t cudaProfilerStart();  // NOLINT(readability-identifier-naming)
extern "C" cudaError_t cudaProfilerStop();   // NOLINT(readability-identifier-naming)

namespace trainer::cuda {

void Nsight::start_profile() {
  (void)cudaProfilerStart();
}

void Nsight::stop_profile() {
  (void)cudaProfilerStop();
}

void Nsight::push_range(const char* name) {
  nvtxRangePushA(name);
}

void Nsight::pop_range() {
  nvtxRangePop();
}

}  // namespace trainer::cuda
