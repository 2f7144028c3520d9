// Copies tensors between the host and a device, without either waiting for the other.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

namespace trainer {

/// A copy to or from memory that is not pinned would wait for the device.
inline at::Tensor host_buffer(int64_t elements, at::ScalarType dtype, c10::Device device) {
  return at::empty({elements},
                   at::dtype(dtype).pinned_memory(!device.is_cpu() && !device.is_meta()));
}

/// LibTorch keeps a host buffer from being reused until its copy has run.
inline void queue_copy(const at::Tensor& from, const at::Tensor& to) {
  to.copy_(from, /*non_blocking=*/true);
}

}  // namespace trainer
