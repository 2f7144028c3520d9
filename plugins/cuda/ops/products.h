// Matrix products with 16-bit copies of the weights, summed in fp32.
#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/tensor/parameter.h>

namespace trainer::cuda {

/// cuBLAS is several times slower on a vocabulary that is no multiple of this.
inline constexpr int64_t fast_multiple = 64;

/// A parameter in the precision of the products.
struct Shadow final : ComputeCopy {
  at::Tensor values;
  /// The same, followed by zeros up to a multiple of `fast_multiple` rows where that is possible.
  at::Tensor padded;
  /// The master's version that `values` have.
  std::optional<uint64_t> version;
};

/// Null if no product has used the parameter. Members of a fused handle have parts of its shadow.
Shadow* find_shadow(Parameter& parameter);

/// Renews the shadow if it is stale. In fp32 these give the master.
const at::Tensor& weights_in(at::ScalarType dtype, Parameter& parameter);
const at::Tensor& padded_weights_in(at::ScalarType dtype, Parameter& parameter);

/// All are outside autograd. `bias` may be undefined.
void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
              at::Tensor result);

/// Adds the product to an fp32 sum without rounding it to 16 bits first.
void add_product(const at::Tensor& left, const at::Tensor& right, Parameter::GradientTarget sum);

}  // namespace trainer::cuda
