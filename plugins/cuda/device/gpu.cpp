#include "gpu.h"

#include <cstdlib>
#include <format>

#include <cuda_runtime_api.h>

#include <trainer/api/error.h>

namespace trainer::cuda {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw Refusal(std::format(
      "the cuda backend cannot run: {}. To train without a GPU, use --backend=cpu", reason));
}

std::string describe_version(int version) {
  return std::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace

Gpu Gpu::find(int index) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    refuse("no NVIDIA driver is installed, or this container was started without its GPUs");
  }
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, index);
  if (error == cudaErrorInsufficientDriver) {
    refuse(std::format("the NVIDIA driver supports CUDA {}, and this build needs {}; upgrade it",
                       describe_version(driver), describe_version(CUDART_VERSION)));
  }
  if (error == cudaErrorNoDevice || error == cudaErrorInvalidDevice) {
    const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
    refuse(visible != nullptr
               ? std::format("no GPU is visible, with CUDA_VISIBLE_DEVICES='{}'", visible)
               : "the NVIDIA driver finds no GPU");
  }
  if (error != cudaSuccess) {
    refuse(std::format("CUDA says: {}", cudaGetErrorString(error)));
  }
  std::string id;
  for (const char byte : properties.uuid.bytes) {
    id += std::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return {properties.name, properties.major, properties.minor, id};
}

}  // namespace trainer::cuda
