// Stands in for a backend, to plan the memory of a device that is not here. It can run nothing.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include <trainer/api/tensor/backend.h>
#include <trainer/sdk/precision/gpu_memory.h>

namespace trainer {

class PlannedDevice final : public Backend, private DeviceMemory {
 public:
  /// It is like `model` but for its memory, or if that is null a GPU with bf16 and fp8.
  PlannedDevice(std::unique_ptr<Backend> model, size_t bytes)
      : model_(std::move(model)), bytes_(bytes) {}

  c10::Device device() const override {
    return model_ ? model_->device() : c10::Device(c10::kMeta);
  }
  Support support(at::ScalarType dtype) const override {
    return model_ ? model_->support(dtype) : Support::native;
  }
  Support matmul_support(MatmulFormat format) const override {
    const Support of_gpu = format == MatmulFormat::fp8 ? Support::native : Support::none;
    return model_ ? model_->matmul_support(format) : of_gpu;
  }
  DeviceMemory& memory() override { return model_ ? model_->memory() : *this; }
  size_t available_bytes() const override { return bytes_; }
  size_t working_bytes(const Workload& workload) const override {
    return model_ ? model_->working_bytes(workload) : sdk::gpu_working_bytes(workload);
  }

  void start(const BackendSetup& /*setup*/) override { fail(); }
  void autocast(const std::function<void()>& /*forward*/) override { fail(); }

 private:
  [[noreturn]] static void fail() {
    throw std::logic_error("a planned device cannot run anything");
  }

  bool is_host() const override { return false; }
  std::shared_ptr<std::byte> allocate_staging(size_t /*bytes*/) override { fail(); }
  void to_host(const void* /*source*/, std::span<std::byte> /*destination*/) override { fail(); }
  void from_host(std::span<const std::byte> /*source*/, void* /*destination*/) override { fail(); }

  std::unique_ptr<Backend> model_;
  size_t bytes_;
};

}  // namespace trainer
