// The CUDA backend: the streams, events and memory under the ops.
#include <cstdlib>
#include <format>
#include <memory>
#include <new>
#include <utility>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/api/tensor/collectives.h>

#include "../ops/aten_backend.h"
#include "../options.h"
#include "cublas_lt.h"
#include "gpu.h"
#include "graphs.h"
#include "nccl_group.h"
#include "nsight.h"
#include "stream.h"

namespace trainer::cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream();
}

namespace {

constexpr int first_with_bf16 = 8;
// An H100 takes 25 microseconds for these, which is little more than the host takes to queue them.
constexpr double least_tuned_flops = 16e9;

class CudaBackend final : public AtenBackend, public Collectives, public Nsight {
 public:
  static void declare_options(Options& options) { declare_gpu_options(options); }

  explicit CudaBackend(Options& options) : CudaBackend(options, Gpu::find(0)) {}

  void* query(std::string_view asked) noexcept override {
    if (asked == DeviceProfiler::id) {
      return static_cast<DeviceProfiler*>(this);
    }
    return asked == Collectives::id ? static_cast<Collectives*>(this) : AtenBackend::query(asked);
  }

  // A scheduler may show each worker only its own GPU, so sharing one shows only in `connect`.
  void place(int local_rank, int local_workers) override {
    const c10::DeviceIndex visible = c10::cuda::device_count();
    index_ = static_cast<c10::DeviceIndex>(local_rank % visible);
    sharers_ = uses_nccl() ? 1 : (local_workers + visible - 1) / visible;
    gpu_ = Gpu::find(index_);
    c10::cuda::set_device(index_);
  }

  c10::intrusive_ptr<c10d::Backend> connect(const GroupSetup& setup) override {
    may_be_alone_ = false;
    return uses_nccl() ? connect_nccl(setup, device(), gpu_.id) : nullptr;
  }

  bool can_be_recorded() const override { return uses_nccl(); }

  c10::Device device() const override { return {c10::kCUDA, index_}; }

  Support support(at::ScalarType dtype) const override {
    if (dtype == at::kBFloat16) {
      return gpu_.major >= first_with_bf16 ? Support::native : Support::slow;
    }
    return dtype == at::kFloat || dtype == at::kHalf ? Support::native : Support::none;
  }

  void start(const BackendSetup& setup) override {
    if (setup.deterministic) {
      // cuBLAS repeats its results only with a workspace of its own for each stream.
      ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
    }
    at::globalContext().lazyInitDevice(c10::kCUDA);
    // The default stream cannot be captured.
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    copies_ = c10::cuda::getStreamFromPool();
    log::info(std::format("cuda backend: {}, compute capability {}.{}", gpu_.name, gpu_.major,
                          gpu_.minor));
    AtenBackend::start(setup);
  }

  size_t available_bytes() const override { return free_and_total_bytes().first / sharers_; }

  Action mark() override {
    // Several workers have connected before they queue any work.
    if (std::exchange(may_be_alone_, false)) {
      options().warn_of_no_effect("collectives", "with one worker");
    }
    const auto event = std::make_shared<at::cuda::CUDAEvent>();
    event->record(c10::cuda::getCurrentCUDAStream());
    return [event] { event->synchronize(); };
  }

  // What is allocated would leave out the graphs' memory.
  MemoryUse memory_use() const override {
    const auto reserved = c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes[0];
    return {static_cast<size_t>(reserved.current), static_cast<size_t>(reserved.peak),
            free_and_total_bytes().second};
  }

  // LibTorch's allocator of pinned memory would round the size up to a power of two.
  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    const c10::cuda::CUDAGuard on_my_gpu(index_);
    void* memory = nullptr;
    if (cudaHostAlloc(&memory, bytes, cudaHostAllocDefault) != cudaSuccess) {
      (void)cudaGetLastError();
      log::warning("no memory could be pinned for saving, so each save will stall for longer");
      return host_memory().allocate_staging(bytes);
    }
    return {static_cast<std::byte*>(memory), [](std::byte* pinned) { cudaFreeHost(pinned); }};
  }

 private:
  CudaBackend(Options& options, Gpu gpu)
      : AtenBackend(
            options,
            {.has_flash = gpu.major >= first_with_bf16,
             .has_grouped_kernel = gpu.major == 9 || gpu.major == 10,
             .has_fp8 = gpu.major >= 9 || (gpu.major == 8 && gpu.minor == 9),
             .documents = gpu.major >= first_with_bf16 ? flash_documents : nullptr,
             .flash_passes = gpu.major >= first_with_bf16 ? library_flash_passes() : FlashPasses()},
            std::make_unique<MatmulTuner>(cublas_lt_algorithms(), least_tuned_flops)),
        gpu_(std::move(gpu)) {
    if (!at::hasCUDA()) {
      throw Refusal(
          "LibTorch cannot start CUDA, most likely since a plugin used it before the cuda backend "
          "was loaded; leave out the plugins that do so as they load");
    }
  }

  bool uses_nccl() const { return options().is("collectives", "nccl"); }

  static std::pair<size_t, size_t> free_and_total_bytes() {
    std::pair<size_t, size_t> bytes;
    C10_CUDA_CHECK(cudaMemGetInfo(&bytes.first, &bytes.second));
    return bytes;
  }

  Action capture(const Action& work) override {
    std::shared_ptr<const c10::MempoolId_t> pool = pool_.lock();
    if (!pool) {
      pool_ = pool = std::make_shared<const c10::MempoolId_t>(at::cuda::graph_pool_handle());
    }
    return [pool, replay = capture_graph(work, *pool)] { replay(); };
  }

  void beside_training(const Action& copies) override {
    const c10::cuda::CUDAStreamGuard on_side_stream(*copies_);
    copies();
  }

  Gpu gpu_;
  c10::DeviceIndex index_ = 0;
  /// The workers on this GPU.
  int sharers_ = 1;
  bool may_be_alone_ = true;
  std::optional<c10::cuda::CUDAStream> copies_;
  /// Of the graphs that exist: LibTorch cannot use a pool again once its last graph is gone.
  std::weak_ptr<const c10::MempoolId_t> pool_;
};

}  // namespace
}  // namespace trainer::cuda

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cuda::CudaBackend>("cuda", trainer::cuda::summary);
}
