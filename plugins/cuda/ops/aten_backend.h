// The backend without its calls to CUDA itself, so that the tests can run it on the host.
#pragma once

#include <memory>

#include <trainer/api/options.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/device_queue.h>

#include "engine.h"
#include "matmul_tuner.h"

namespace trainer::cuda {

class AtenBackend : public Backend, public DeviceQueue, public DeviceMemory {
 public:
  void* query(std::string_view asked) noexcept override {
    if (asked == Stateful::id) {
      return static_cast<Stateful*>(tuner_.get());
    }
    return asked == DeviceQueue::id ? static_cast<DeviceQueue*>(this) : nullptr;
  }

  void start(const BackendSetup& setup) override;
  void autocast(const std::function<void()>& forward) override;
  DeviceMemory& memory() override { return *this; }
  size_t working_bytes(const Workload& workload) const override;
  Support matmul_support(MatmulFormat format) const override {
    return format == MatmulFormat::fp8 && engine_.has_fp8 ? Support::native : Support::none;
  }

  Action record(const Action& work) override;

  bool is_host() const override { return false; }
  void to_host(const void* source, std::span<std::byte> destination) override;
  void from_host(std::span<const std::byte> source, void* destination) override;

 protected:
  AtenBackend(const Options& options, Engine engine, std::unique_ptr<MatmulTuner> tuner = nullptr);

  const Options& options() const { return options_; }

  /// The parts that pass the start-up check.
  virtual std::set<Part> choose_parts(const Engine& engine) const;
  /// As `record`, but throws if it cannot.
  virtual Action capture(const Action& work) = 0;
  /// Runs `copies` on a stream that does not wait for training.
  virtual void beside_training(const Action& copies) = 0;

 private:
  const Options& options_;
  Engine engine_;
  std::unique_ptr<MatmulTuner> tuner_;
  bool is_recording_ = false;
  at::ScalarType dtype_ = at::kFloat;
  MatmulPrecision matmul_;
};

}  // namespace trainer::cuda
