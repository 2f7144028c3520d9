// Reads packed tensors in plain ATen, on any device.
#pragma once

#include <ATen/core/Tensor.h>

#include <trainer/api/packed_arrays.h>

namespace trainer {

/// fp32, with `columns` values in each row.
at::Tensor unpacked(const at::Tensor& bytes, Packing packing, int64_t columns);

}  // namespace trainer
