// CUDA's conversion to fp8, by LibTorch's types.
#include <algorithm>

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include "cuda_on_host.h"

namespace trainer::cuda {

// NOLINTNEXTLINE(readability-identifier-naming): this is CUDA's name.
uint16_t __nv_cvt_float2_to_fp8x2(float2 values, __nv_saturation_t /*saturation*/,
                                  __nv_fp8_interpretation_t format) {
  const auto byte = [format](float value) {
    return format == __NV_E4M3 ? c10::Float8_e4m3fn(std::clamp(value, -448.0F, 448.0F)).x
                               : c10::Float8_e5m2(std::clamp(value, -57344.0F, 57344.0F)).x;
  };
  return byte(values.x) | (byte(values.y) << 8U);
}

}  // namespace trainer::cuda
