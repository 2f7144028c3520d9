// The cuda backend's own ops on tensors that have shapes and no values, so that a step of any size
// takes no time. It prints what each step would ask of an H100; see CONTRIBUTING.md.
#include <algorithm>

#include <trainer/api/plugin.h>

#include "launches.h"
#include "ledger.h"
#include "ops/aten_backend.h"
#include "ops/start_up_check.h"
#include "options.h"

namespace trainer::cuda {
namespace {

constexpr size_t device_bytes = size_t{80} << 30U;

/// Gives addresses with no memory behind them, since the ops look at pointers, and counts the
/// bytes.
class AddressAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t unit = 512;
    next_ += (bytes + unit) / unit * unit;
    peak = std::max(peak, in_use += bytes);
    const auto release = [](void* size) {
      in_use -= *std::unique_ptr<size_t>(static_cast<size_t*>(size));
    };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<void*>((next_ - bytes) / unit * unit), new size_t(bytes), release,
            c10::kMeta};
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {}

  static inline size_t in_use = 0;
  static inline size_t peak = 0;

 private:
  uintptr_t next_ = uintptr_t{1} << 48U;
};

class CudaAudit final : public AtenBackend {
 public:
  static void declare_options(Options& options) {
    declare_op_options(options);
    options.declare("document_tokens", OptionType::integer, "The length of each packed document")
        .by_default(0);
  }

  explicit CudaAudit(Options& options)
      : AtenBackend(options, {.kernels = listed_kernels(),
                              .has_flash = true,
                              .has_fp8 = true,
                              .documents = listed_documents}) {}

  c10::Device device() const override { return c10::kMeta; }
  Support support(at::ScalarType /*dtype*/) const override { return Support::native; }
  size_t available_bytes() const override { return device_bytes; }

  void start(const BackendSetup& setup) override {
    static auto* const allocator = new AddressAllocator;
    c10::SetAllocator(c10::kMeta, allocator, /*priority=*/1);
    list_aten_calls();
    list_attention(options().integer("document_tokens"));
    Tracer::activate(&Ledger::instance());
    AtenBackend::start(setup);
  }

  // LibTorch has no autocast for this device, and the ops need none.
  void autocast(const std::function<void()>& forward) override { forward(); }

  // The loop marks the end of each step. Waiting for an older mark leaves the device busy.
  Action mark() override {
    Ledger::end_step(AddressAllocator::peak);
    return [this, mine = ++marks_] {
      if (mine == marks_) {
        Ledger::instance().add({"wait", "the end of the step"});
      }
    };
  }

  MemoryUse memory_use() const override {
    return {AddressAllocator::peak, AddressAllocator::peak, device_bytes};
  }

  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    return host_memory().allocate_staging(bytes);
  }

 private:
  std::set<Part> choose_parts(const Engine& /*engine*/) const override { return all_parts(); }
  Action capture(const Action& work) override { return Ledger::instance().record(work); }
  void beside_training(const Action& /*copies*/) override {}

  int64_t marks_ = 0;
};

}  // namespace
}  // namespace trainer::cuda

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cuda::CudaAudit>("cuda-audit", "Lists the cuda backend's launches");
}
