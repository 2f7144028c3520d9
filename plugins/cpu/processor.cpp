#include "processor.h"

#include <oneapi/dnnl/dnnl.h>

namespace trainer::cpu {

Processor Processor::detect() {
  Processor processor;
#ifdef __x86_64__
  const auto has = [effective = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t wanted) {
    return (effective & wanted) == wanted;
  };
  processor.avx512 = has(dnnl_cpu_isa_avx512_core);
  processor.bf16_instructions = has(dnnl_cpu_isa_avx512_core_bf16);
  processor.vnni = has(processor.avx512 ? dnnl_cpu_isa_avx512_core_vnni : dnnl_cpu_isa_avx2_vnni);
  processor.matrix_unit = has(dnnl_cpu_isa_avx512_core_amx);
  if (processor.avx512) {
    processor.kernels = &avx512::kernels;
  } else if (has(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma")) {
    processor.kernels = &avx2::kernels;
  }
#endif
  return processor;
}

}  // namespace trainer::cpu
