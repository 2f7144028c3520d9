// The cuda backend's own ops and kernels, with the host in place of the GPU.
#include <format>

#include <c10/core/CPUAllocator.h>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/system/resources.h>

#include "guarded_allocator.h"
#include "ops/aten_backend.h"
#include "plain_documents.h"
#include "recording.h"
#include "wrong_kernels.h"

namespace trainer::cuda {
namespace {

class CudaOnHost final : public AtenBackend, public DeviceProfiler {
 public:
  static void declare_options(Options& options) {
    AtenBackend::declare_options(options);
    options.declare("fault", OptionType::string, "A wrong kernel, or memory").by_default("");
    options.declare("guard_pages", OptionType::boolean, "Watch the kernels' addresses")
        .by_default(false);
  }

  explicit CudaOnHost(Options& options)
      : AtenBackend(options, {.kernels = kernels_with(options.string("fault")),
                              .documents = plain_documents,
                              .documents_without_flash = plain_documents}),
        lacks_memory_(options.string("fault") == "memory") {
    if (options.boolean("guard_pages")) {
      static auto* const allocator = new GuardedAllocator;
      c10::SetCPUAllocator(allocator, /*priority=*/1);
    }
  }

  void* query(std::string_view asked) noexcept override {
    return asked == DeviceProfiler::id ? static_cast<DeviceProfiler*>(this)
                                       : AtenBackend::query(asked);
  }

  void start_profile() override { pushed_ = popped_ = 0; }
  void stop_profile() override {
    log::info(std::format("{} ranges pushed, {} popped", pushed_, popped_));
  }
  void push_range(const char* /*name*/) override { ++pushed_; }
  void pop_range() override { ++popped_; }

  c10::Device device() const override { return c10::kCPU; }
  Support support(at::ScalarType /*dtype*/) const override { return Support::native; }
  size_t available_bytes() const override { return sdk::available_memory(); }

  void autocast(const std::function<void()>& forward) override {
    TORCH_CHECK_WITH(OutOfMemoryError, !lacks_memory_, "CUDA out of memory.");
    AtenBackend::autocast(forward);
  }

  Action mark() override {
    return [] {};
  }
  MemoryUse memory_use() const override { return {1, 2, 3}; }

  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    return host_memory().allocate_staging(bytes);
  }

 private:
  Action capture(const Action& work) override {
    return [replay = record_on_host(work)] {
      log::debug("replaying a graph");
      replay();
    };
  }
  void beside_training(const Action& copies) override { copies(); }

  bool lacks_memory_;
  int pushed_ = 0;
  int popped_ = 0;
};

}  // namespace
}  // namespace trainer::cuda

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cuda::CudaOnHost>("cuda-on-host", "The cuda backend without a GPU");
}
