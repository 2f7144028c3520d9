#include <trainer/sdk/precision/host_backend.h>

#include <trainer/sdk/precision/autocast.h>
#include <trainer/sdk/system/resources.h>

namespace trainer::sdk {
namespace {

bool has_bf16_products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace

c10::Device HostBackend::device() const {
  return c10::kCPU;
}

Support HostBackend::support(at::ScalarType dtype) const {
  if (dtype == at::kBFloat16) {
    return has_bf16_products() ? Support::native : Support::slow;
  }
  if (dtype == at::kHalf) {
    return Support::slow;
  }
  return dtype == at::kFloat ? Support::native : Support::none;
}

void HostBackend::start(const BackendSetup& setup) {
  dtype_ = setup.dtype;
}

void HostBackend::autocast(const std::function<void()>& forward) {
  run_autocast(c10::kCPU, dtype_, forward);
}

DeviceMemory& HostBackend::memory() {
  return host_memory();
}

size_t HostBackend::available_bytes() const {
  return available_memory();
}

}  // namespace trainer::sdk
