// Mixed precision for code that is written in plain LibTorch.
#pragma once

#include <functional>

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

namespace trainer::sdk {

/// Runs `forward` under LibTorch's autocast to `dtype`; for fp32 it just runs it.
void run_autocast(c10::DeviceType device, at::ScalarType dtype,
                  const std::function<void()>& forward);

}  // namespace trainer::sdk
