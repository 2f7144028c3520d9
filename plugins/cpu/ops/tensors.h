// Turns tensors and parameters into the kernels' arguments.
#pragma once

#include <algorithm>
#include <format>
#include <string_view>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/backward.h>
#include <trainer/sdk/ops/fused.h>

#include "engine.h"

namespace trainer::cpu {

using sdk::empty_like;
using sdk::empty_with_width;
using sdk::fits;
using sdk::floats_of;
using sdk::is_computable;
using sdk::is_dense;
using sdk::Kept;
using sdk::provide;
using sdk::token_sizes;

using Tensors = std::vector<at::Tensor>;

inline Type type_of(at::ScalarType dtype) {
  if (dtype == at::kFloat) {
    return Type::f32;
  }
  return dtype == at::kBFloat16 ? Type::bf16 : Type::fp16;
}

inline bool is_activation(const at::Tensor& tensor) {
  return tensor.defined() && is_computable(tensor.scalar_type()) &&
         is_dense(tensor, tensor.scalar_type()) && tensor.dim() >= 2;
}

inline void require_below(const at::Tensor& ids, int64_t limit, std::string_view what) {
  const std::span values(ids.const_data_ptr<int64_t>(), ids.numel());
  const auto [lowest, highest] = std::ranges::minmax(values);
  if (lowest < 0 || highest >= limit) {
    throw Error(std::format("{} {} is outside the model's range of 0 to {}", what,
                            lowest < 0 ? lowest : highest, limit - 1));
  }
}

/// Memory for a gradient that is computed elementwise from `incoming`. It reuses that of
/// `incoming`, which is still in the cache, unless somebody else can see it.
inline at::Tensor successor_of(const at::Tensor& incoming) {
  const bool is_sole = incoming.use_count() == 1 && incoming.storage().use_count() == 1;
  return is_sole && incoming.is_contiguous() ? incoming : empty_like(incoming);
}

/// These give null for an absent tensor.
inline Values values_of(const at::Tensor& tensor) {
  return tensor.defined() ? Values{tensor.data_ptr(), type_of(tensor.scalar_type())} : Values{};
}

/// [everything else, the last axis]
inline Matrix matrix_of(const at::Tensor& tensor) {
  const int64_t columns = tensor.size(-1);
  return {values_of(tensor), tensor.numel() / columns, columns, columns};
}

inline Matrix matrix_of(const sdk::Stored& stored) {
  if (stored.packing == Packing::none) {
    return stored.tensor.dim() > 0 ? matrix_of(stored.tensor)
                                   : Matrix{values_of(stored.tensor), 1, 1, 1};
  }
  const int64_t bytes = stored.tensor.size(-1);
  return {{stored.tensor.data_ptr(), type_of(stored.packing)},
          stored.tensor.numel() / bytes,
          stored.columns,
          bytes / block_bytes(stored.packing) * packed_block};
}

/// The master. Those of experts lie one below the other.
inline Matrix matrix_of(const Parameter& weight) {
  return matrix_of(sdk::Stored{weight.master(), weight.packing(), weight.columns()});
}

/// The features of weights that all of the matmuls take.
inline OpFeatures with_any_weights(OpFeatures others = {}) {
  others.insert(others.end(),
                {sdk::int8_feature, sdk::packed_weight_feature, sdk::narrow_master_feature});
  return others;
}

inline Mask mask_of(const sdk::DropoutMask& mask) {
  return mask.active()
             ? Mask{mask.row_keys.const_data_ptr<int64_t>(), mask.site_key, mask.probability}
             : Mask{};
}

inline GradientSum claim_gradient(Parameter* parameter) {
  return sdk::claim_gradient<GradientSum>(parameter);
}

}  // namespace trainer::cpu
