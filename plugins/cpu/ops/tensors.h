// From tensors and parameters to the kernels' arguments.
#pragma once

#include <algorithm>
#include <format>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include <trainer/api/error.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/backward.h>
#include <trainer/sdk/ops/ops.h>

#include "engine.h"

namespace trainer::cpu {

using Tensors = std::vector<at::Tensor>;

template <class Op>
void provide(OpTable& ops, Engine& engine,
             std::optional<typename Op::Result> (*run)(Engine&, const Op&)) {
  ops.provide<Op>([&engine, run](const Op& op) { return run(engine, op); });
}

inline bool is_dense(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() && tensor.is_cpu() && tensor.scalar_type() == dtype &&
         tensor.is_contiguous() && tensor.numel() > 0;
}

inline bool is_dense(const at::Tensor& tensor, at::ScalarType dtype, at::IntArrayRef sizes) {
  return is_dense(tensor, dtype) && tensor.sizes() == sizes;
}

inline bool is_activation(const at::Tensor& tensor) {
  return (is_dense(tensor, at::kFloat) || is_dense(tensor, at::kBFloat16)) && tensor.dim() >= 2;
}

/// Whether the parameter is absent, or all here with these sizes.
inline bool fits(const Parameter* parameter, at::IntArrayRef sizes) {
  return parameter == nullptr || is_dense(parameter->master(), at::kFloat, sizes);
}

inline bool fits(const sdk::DropoutMask& mask, const at::Tensor& values) {
  return !mask.active() || is_dense(mask.row_keys, at::kLong, values.size(0));
}

/// The sizes without the last.
inline at::IntArrayRef token_sizes(const at::Tensor& tensor) {
  return tensor.sizes().slice(0, tensor.dim() - 1);
}

inline void require_below(const at::Tensor& ids, int64_t limit, std::string_view what) {
  const std::span values(ids.const_data_ptr<int64_t>(), ids.numel());
  const auto [lowest, highest] = std::ranges::minmax(values);
  if (lowest < 0 || highest >= limit) {
    throw Error(std::format("{} {} is outside the model's range of 0 to {}", what,
                            lowest < 0 ? lowest : highest, limit - 1));
  }
}

/// Like `like`, but for the last size.
inline at::Tensor empty_with_width(const at::Tensor& like, int64_t width, at::ScalarType dtype) {
  c10::SmallVector<int64_t, 4> sizes(like.sizes());
  sizes.back() = width;
  return at::empty(sizes, dtype);
}

inline at::Tensor empty_like(const at::Tensor& like) {
  return at::empty(like.sizes(), like.scalar_type());
}

/// Memory for a gradient computed element by element from `incoming`: its own, which is still in
/// the cache, unless somebody else can see it.
inline at::Tensor successor_of(const at::Tensor& incoming) {
  const bool is_sole = incoming.use_count() == 1 && incoming.storage().use_count() == 1;
  return is_sole && incoming.is_contiguous() ? incoming : empty_like(incoming);
}

/// These are null for what is absent.
inline Values values_of(const at::Tensor& tensor) {
  return tensor.defined() ? Values{tensor.data_ptr(),
                                   tensor.scalar_type() == at::kFloat ? Type::f32 : Type::bf16}
                          : Values{};
}

inline float* floats_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

inline const float* floats_of(const Parameter* parameter) {
  return parameter != nullptr ? floats_of(parameter->master()) : nullptr;
}

/// [everything else, the last axis]
inline Matrix matrix_of(const at::Tensor& tensor) {
  const int64_t columns = tensor.size(-1);
  return {values_of(tensor), tensor.numel() / columns, columns, columns};
}

inline Mask mask_of(const sdk::DropoutMask& mask) {
  return mask.active()
             ? Mask{mask.row_keys.const_data_ptr<int64_t>(), mask.site_key, mask.probability}
             : Mask{};
}

/// The caller must then write the sum, unless it has no data.
inline GradientSum claim_gradient(Parameter* parameter) {
  if (parameter == nullptr || !parameter->trainable()) {
    return {};
  }
  const Parameter::GradientTarget target = parameter->gradient_target();
  return {floats_of(target.tensor), !target.overwrite};
}

/// A tensor kept for the backward pass, which notices if it is changed before then.
class Kept {
 public:
  Kept() = default;
  explicit Kept(const at::Tensor& tensor)
      : tensor_(tensor.tensor_data()), version_(tensor._version()) {}

  const at::Tensor& get() const {
    if (tensor_._version() != version_) {
      throw Error("the model changed a tensor in place that an op's backward pass needs");
    }
    return tensor_;
  }

 private:
  at::Tensor tensor_;
  int64_t version_ = 0;
};

}  // namespace trainer::cpu
