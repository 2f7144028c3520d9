// Turns tensors into the kernels' arguments.
#pragma once

#include <trainer/sdk/ops/dropout_bits.h>

#include "engine.h"

namespace trainer::cuda {

using sdk::empty_like;
using sdk::empty_with_width;
using sdk::fits;
using sdk::floats_of;
using sdk::is_computable;
using sdk::is_dense;
using sdk::Kept;
using sdk::provide;

inline Type type_of(at::ScalarType dtype) {
  if (dtype == at::kFloat) {
    return Type::f32;
  }
  return dtype == at::kBFloat16 ? Type::bf16 : Type::fp16;
}

/// These give null for an absent tensor.
inline void* data_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr() : nullptr;
}

/// Whether kernels can load whole packs from all of these. A GPU faults where they cannot.
template <class... Element>
bool are_aligned(const Element*... data) {
  return ((reinterpret_cast<uintptr_t>(data) % alignment == 0) && ...);
}

inline bool is_activation(const at::Tensor& tensor) {
  return tensor.defined() && is_computable(tensor.scalar_type()) &&
         is_dense(tensor, tensor.scalar_type()) && tensor.dim() >= 2 &&
         are_aligned(tensor.const_data_ptr());
}

/// Autograd may hand over a gradient with any strides and offset, or none.
inline at::Tensor dense(const at::Tensor& gradient) {
  return !gradient.defined() || is_activation(gradient) ? gradient
                                                        : empty_like(gradient).copy_(gradient);
}

/// [everything else, the last axis], outside autograd.
inline at::Tensor flat(const at::Tensor& tensor) {
  return tensor.tensor_data().view({-1, tensor.size(-1)});
}

inline Matrix matrix_of(const at::Tensor& tensor) {
  return {type_of(tensor.scalar_type()), tensor.numel() / tensor.size(-1), tensor.size(-1),
          tensor.const_data_ptr()};
}

inline at::Tensor empty_floats(at::IntArrayRef sizes, const at::Tensor& beside) {
  return at::empty(sizes, beside.options().dtype(at::kFloat));
}

inline Mask mask_of(const sdk::DropoutMask& mask) {
  if (!mask.active()) {
    return {};
  }
  return {mask.row_keys.const_data_ptr<int64_t>(), mask.site_key,
          sdk::dropout_threshold(mask.probability), static_cast<float>(1 / (1 - mask.probability))};
}

inline GradientSum claim_gradient(Parameter* parameter) {
  return sdk::claim_gradient<GradientSum>(parameter);
}

}  // namespace trainer::cuda
