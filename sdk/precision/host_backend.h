// The base of backends whose tensors are in ordinary memory. As it stands it overrides no op.
#pragma once

#include <trainer/api/tensor/backend.h>

namespace trainer::sdk {

class HostBackend : public Backend {
 public:
  c10::Device device() const override;
  /// bf16 is native where the processor has instructions for bf16 matmuls.
  Support support(at::ScalarType dtype) const override;
  void start(const BackendSetup& setup) override;
  void autocast(const std::function<void()>& forward) override;
  DeviceMemory& memory() override;
  size_t available_bytes() const override;

 private:
  at::ScalarType dtype_ = at::kFloat;
};

}  // namespace trainer::sdk
