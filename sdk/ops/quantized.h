// The recipes for 8-bit matmuls, emulated in fp32: the references of Linear, GroupedLinear and
// LinearCrossEntropy for a `MatmulPrecision` that is not full.
//
// int8 is described in int8_recipe.h. fp8 has one scale for each tensor, which takes its largest
// magnitude to that of the format: e4m3 for inputs and weights, and e5m2 for gradients. Under both,
// a value that is not finite makes all results that share its scale so.
#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/matmul_precision.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/int8_recipe.h>

namespace trainer::sdk {

inline constexpr std::string_view int8_feature = "int8";
inline constexpr std::string_view fp8_feature = "fp8";

/// Smaller magnitudes share this one's scale in fp8.
inline constexpr double least_fp8_magnitude = 1e-12;

/// `others`, and the feature of the format if it has one.
OpFeatures features_of(const MatmulPrecision& precision, OpFeatures others = {});

/// For experts and the head, which only int8 quantizes.
inline MatmulPrecision only_int8(const MatmulPrecision& precision) {
  return precision.format == MatmulFormat::int8 ? precision : MatmulPrecision();
}

/// fp32 [M, N]: `left` [M, K] times the transposed `right` [N, K]. Processors without VNNI give the
/// right operand only 63 levels.
at::Tensor int8_matmul(const at::Tensor& left, const at::Tensor& right,
                       int right_levels = int8_recipe::levels);

/// at::linear, with its backward pass, in the input's type. `bias` may be undefined. `targets`, if
/// defined, names an output for each token whose gradient is not quantized.
at::Tensor linear_in(const MatmulPrecision& precision, const at::Tensor& input,
                     const at::Tensor& weight, const at::Tensor& bias = {},
                     const at::Tensor& targets = {});

}  // namespace trainer::sdk
