// The CPU backend: every op fused, in the instruction set of the processor that it finds.
#include <cstring>
#include <format>

#include <c10/core/CPUAllocator.h>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/precision/host_backend.h>

#include "memory_pool.h"
#include "ops/engine.h"

namespace trainer::cpu {
namespace {

class PoolAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* const memory = bytes == 0 ? nullptr : pool_allocate(bytes);
    return {memory, memory, &pool_free, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &pool_free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

bool prefers_own_bf16(const Processor& processor) {
  return processor.bf16_instructions && !processor.matrix_unit;
}

Matmuls choose_matmuls(Options& options, const Processor& processor) {
  const auto is_own = [&](std::string_view option, bool by_default) {
    return options.resolve(option, by_default ? "own" : "onednn").string() == "own";
  };
  return {processor, is_own("fp32_products", processor.kernels != &portable::kernels),
          is_own("bf16_products", prefers_own_bf16(processor))};
}

class CpuBackend final : public sdk::HostBackend {
 public:
  static void declare_options(Options& options) {
    const auto declare_matmuls = [&](const char* name, const char* help) {
      options.declare(name, OptionType::choice, help)
          .words({"auto", "own", "onednn"})
          .by_default("auto")
          .on_resume(OnResume::harmless)
          .per_host()
          .affects_rounding();
    };
    declare_matmuls("fp32_products",
                    "Whose kernel multiplies fp32 matrices; auto is our own with AVX2 or better");
    declare_matmuls("bf16_products",
                    "The same for bf16; auto is our own with AVX512_BF16 and no AMX");
    options
        .declare("time_ops", OptionType::integer,
                 "Log a table of the time per op, over this many steps at a time; 0 for none")
        .at_least(0)
        .by_default(0)
        .on_resume(OnResume::harmless);
  }

  explicit CpuBackend(Options& options)
      : options_(options),
        processor_(Processor::detect()),
        engine_{*processor_.kernels, choose_matmuls(options, processor_),
                OpTimes(options.integer("time_ops"))} {}

  Support support(at::ScalarType dtype) const override {
    if (dtype == at::kBFloat16) {
      return processor_.bf16_instructions ? Support::native : Support::slow;
    }
    return HostBackend::support(dtype);
  }

  size_t working_bytes(const Workload& workload) const override {
    const int64_t copies =
        workload.dtype == at::kBFloat16 ? engine_.matmuls.bf16_copies(workload.generates) : 0;
    const int64_t logits =
        tokens_per_chunk(workload.tokens, workload.vocabulary) * workload.vocabulary;
    return (logits + (copies * workload.multiplied_weights)) * c10::elementSize(workload.dtype);
  }

  void start(const BackendSetup& setup) override {
    HostBackend::start(setup);
    if (setup.dtype != at::kBFloat16 &&
        options_.is("bf16_products", "own") != prefers_own_bf16(processor_)) {
      options_.warn_of_no_effect("bf16_products", "unless precision.dtype is bf16");
    }
    // Never destroyed: tensors remember their allocator.
    static auto* const allocator = new PoolAllocator;
    c10::SetCPUAllocator(allocator, /*priority=*/1);
    provide_linear_ops(*setup.ops, engine_);
    provide_layer_ops(*setup.ops, engine_);
    provide_attention(*setup.ops, engine_);
    provide_gated_delta(*setup.ops, engine_);
    provide_experts(*setup.ops, engine_);
    provide_update_ops(*setup.ops, engine_);
    const Type type = setup.dtype == at::kBFloat16 ? Type::bf16 : Type::f32;
    log::debug(
        std::format("cpu backend: {} kernels, {} matmuls{}", engine_.kernels.name,
                    engine_.matmuls.uses_onednn(type) ? "oneDNN" : "our own",
                    type == Type::bf16 && engine_.matmuls.widens() ? ", widened to fp32" : ""));
  }

 private:
  const Options& options_;
  Processor processor_;
  Engine engine_;
};

}  // namespace
}  // namespace trainer::cpu

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cpu::CpuBackend>("cpu", "Fused kernels and fast products, on the CPU");
}
