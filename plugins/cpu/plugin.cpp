// The CPU backend: every op fused, in the instruction set of the processor that it finds.
#include <array>
#include <cstring>
#include <format>

#include <c10/core/CPUAllocator.h>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/precision/host_backend.h>

#include "memory_pool.h"
#include "ops/tensors.h"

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

Engine make_engine(Options& options, const Processor& processor) {
  const auto is_own = [&](std::string_view option, bool by_default) {
    return options.resolve(option, by_default ? "own" : "onednn").string() == "own";
  };
  return {*processor.kernels,
          {processor, is_own("fp32_products", processor.kernels != &portable::kernels),
           is_own("bf16_products", prefers_own_bf16(processor))},
          {processor, is_own("int8_products", !processor.matrix_unit)},
          OpTimes(options.integer("time_ops"))};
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
                    "Which kernel runs fp32 matmuls; auto is our own with AVX2 or better");
    declare_matmuls("bf16_products",
                    "Which kernel runs bf16 matmuls; auto is our own with AVX512_BF16 and no AMX");
    declare_matmuls("int8_products",
                    "Which kernel runs int8 matmuls; auto is our own unless there is AMX");
    options
        .declare("time_ops", OptionType::integer,
                 "Log a table of the time per op, averaged over this many steps; 0 turns it off")
        .at_least(0)
        .by_default(0)
        .on_resume(OnResume::harmless);
  }

  explicit CpuBackend(Options& options)
      : options_(options),
        processor_(Processor::detect()),
        engine_(make_engine(options, processor_)) {}

  Support support(at::ScalarType dtype) const override {
    if (dtype == at::kBFloat16) {
      return processor_.bf16_instructions ? Support::native : Support::slow;
    }
    return HostBackend::support(dtype);
  }

  Support matmul_support(MatmulFormat format) const override {
    return format == MatmulFormat::int8 && processor_.kernels != &portable::kernels
               ? Support::native
               : Support::slow;
  }

  size_t working_bytes(const Workload& workload) const override {
    const int64_t copies =
        workload.dtype == at::kBFloat16 ? engine_.matmuls.bf16_copies(workload.generates) : 0;
    const int64_t logits =
        tokens_per_chunk(workload.tokens, workload.vocabulary) * workload.vocabulary;
    const int64_t in_int8 =
        workload.quantized_weights > 0 ? workload.quantized_weights + logits : 0;
    return ((logits + (copies * workload.multiplied_weights)) * c10::elementSize(workload.dtype)) +
           in_int8;
  }

  void start(const BackendSetup& setup) override {
    HostBackend::start(setup);
    if (setup.dtype != at::kBFloat16 &&
        options_.is("bf16_products", "own") != prefers_own_bf16(processor_)) {
      options_.warn_of_no_effect("bf16_products", "unless precision.dtype is bf16");
    }
    if (setup.matmul.format != MatmulFormat::int8 &&
        options_.is("int8_products", "own") == processor_.matrix_unit) {
      options_.warn_of_no_effect("int8_products", "unless precision.matmul is int8");
    } else if (options_.is("int8_products", "onednn") && !processor_.vnni) {
      options_.warn_of_no_effect("int8_products", "on a processor without VNNI");
    }
    // Never destroyed: tensors remember their allocator.
    static auto* const allocator = new PoolAllocator;
    c10::SetCPUAllocator(allocator, /*priority=*/1);
    provide_linear(*setup.ops, engine_);
    provide_head(*setup.ops, engine_);
    provide_layer_ops(*setup.ops, engine_);
    provide_attention(*setup.ops, engine_);
    provide_gated_delta(*setup.ops, engine_);
    provide_experts(*setup.ops, engine_);
    provide_update_ops(*setup.ops, engine_);
    provide_orthogonalize(*setup.ops, engine_);
    constexpr std::array int8_methods{"by VNNI", "in pairs, with 7 bits", "on oneDNN"};
    const Type type = type_of(setup.dtype);
    log::debug(std::format("cpu backend: {} kernels, {} matmuls{}; int8 {}", engine_.kernels.name,
                           engine_.matmuls.uses_onednn(type) ? "oneDNN" : "our own",
                           engine_.matmuls.widens(type) ? ", widened to fp32" : "",
                           int8_methods.at(static_cast<size_t>(engine_.int8.method()))));
  }

 private:
  const Options& options_;
  Processor processor_;
  Engine engine_;
};

}  // namespace
}  // namespace trainer::cpu

TRAINER_PLUGIN(registry) {
  registry.add<trainer::cpu::CpuBackend>("cpu", "Fused kernels and fast matmuls, on the CPU");
}
