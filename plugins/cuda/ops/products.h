// Matmuls with 16-bit copies of the weights, summed in fp32.
#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/tensor/parameter.h>

#include "engine.h"
#include "fp8.h"
#include "matmul.h"

namespace trainer::cuda {

/// cuBLAS is several times slower on a vocabulary that is no multiple of this.
inline constexpr int64_t fast_multiple = 64;

/// A parameter in the precision of the matmuls.
struct Shadow final : ComputeCopy {
  /// Undefined until a 16-bit matmul has used the parameter.
  at::Tensor values;
  /// The same, followed by zeros up to a multiple of `fast_multiple` rows where that is possible.
  at::Tensor padded;
  /// The master's version that `values` have.
  std::optional<uint64_t> version;
  Fp8Matrix fp8;
  std::optional<uint64_t> fp8_version;
};

/// Null if no matmul has used the parameter. Members of a fused handle have parts of its shadow.
Shadow* find_shadow(Parameter& parameter);
/// An empty one, if there is none yet.
Shadow& shadow_of(Parameter& parameter);

/// These renew the shadow if it is stale. They give the master if it has that type, and a temporary
/// copy of a weight that is held once.
at::Tensor weights_in(const Engine& engine, at::ScalarType dtype, Parameter& parameter);
at::Tensor padded_weights_in(at::ScalarType dtype, Parameter& parameter);

/// The columns of a layer's outputs [tokens, outputs] that this weight gives.
inline at::Tensor outputs_of(const Parameter& weight, int64_t first, const at::Tensor& all) {
  return all.narrow(1, first, weight.master().size(0));
}

/// Runs the algorithm that has been chosen for such a matmul, or else LibTorch's plain call.
void multiply(const Engine& engine, const Matmul& matmul);

/// Adds to `outputs`, outside autograd.
void add_low_rank(const Engine& engine, const at::Tensor& features, Parameter& weight,
                  const at::Tensor& outputs);

/// Adds the matmul to an fp32 sum without rounding it to 16 bits first.
void add_product(const Engine& engine, const at::Tensor& left, const at::Tensor& right,
                 const Parameter::GradientTarget& sum);

}  // namespace trainer::cuda
