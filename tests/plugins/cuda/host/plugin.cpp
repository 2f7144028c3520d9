// The cuda backend's own ops and kernels, with the host in place of the GPU.
#include <format>

#include <c10/core/CPUAllocator.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/system/resources.h>

#include "guarded_allocator.h"
#include "ops/aten_backend.h"
#include "options.h"
#include "plain_documents.h"
#include "pretend_algorithms.h"
#include "recording.h"
#include "store_collectives.h"
#include "wrong_kernels.h"

namespace trainer::cuda {
namespace {

std::unique_ptr<MatmulTuner> tuner_for(const Options& options) {
  if (!options.has("fast_algorithm")) {
    return nullptr;
  }
  return std::make_unique<MatmulTuner>(
      std::make_unique<PretendAlgorithms>(options.integer("fast_algorithm")), /*least_flops=*/0);
}

class CudaOnHost final : public AtenBackend, public Collectives, public DeviceProfiler {
 public:
  static void declare_options(Options& options) {
    declare_op_options(options);
    options.declare("fault", OptionType::string, "A wrong kernel, memory, or rank 1's capture")
        .by_default("");
    options.declare("guard_pages", OptionType::boolean, "Watch the kernels' addresses")
        .by_default(false);
    options.declare("collectives", OptionType::choice, "store stands in for NCCL")
        .words({"gloo", "store"})
        .by_default("gloo");
    options
        .declare("fast_algorithm", OptionType::integer, "Gives matmuls algorithms to choose from")
        .on_resume(OnResume::harmless);
  }

  explicit CudaOnHost(Options& options)
      : AtenBackend(options,
                    {.kernels = kernels_with(options.string("fault")),
                     .has_fp8 = true,
                     .documents = plain_documents,
                     .documents_without_flash = plain_documents,
                     .flash_passes = {plain_forward, plain_backward}},
                    tuner_for(options)),
        lacks_memory_(options.string("fault") == "memory") {
    static auto* const guarded = new GuardedAllocator;
    allocate_for_recordings(options.boolean("guard_pages") ? guarded
                                                           : c10::GetDefaultCPUAllocator());
  }

  void* query(std::string_view asked) noexcept override {
    if (asked == Collectives::id) {
      return static_cast<Collectives*>(this);
    }
    return asked == DeviceProfiler::id ? static_cast<DeviceProfiler*>(this)
                                       : AtenBackend::query(asked);
  }

  void place(int local_rank, int /*local_workers*/) override { local_rank_ = local_rank; }
  c10::intrusive_ptr<c10d::Backend> connect(const GroupSetup& setup) override {
    return can_be_recorded() ? connect_through_store(setup) : nullptr;
  }
  bool can_be_recorded() const override { return options().is("collectives", "store"); }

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
    TORCH_CHECK(options().string("fault") != "capture" || local_rank_ != 1, "it was planned");
    return [replay = record_on_host(work)] {
      log::debug("replaying a graph");
      replay();
    };
  }
  void beside_training(const Action& copies) override { copies(); }

  bool lacks_memory_;
  int local_rank_ = 0;
  int pushed_ = 0;
  int popped_ = 0;
};

}  // namespace
}  // namespace trainer::cuda

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cuda::CudaOnHost>("cuda-on-host", "The cuda backend without a GPU");
}
