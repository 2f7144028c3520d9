// The ops of a mixture of experts, which sends each of N tokens to K of E experts. The conventions
// are those of ops.h.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/parameter.h>
#include <trainer/sdk/ops/quantized.h>

namespace trainer::sdk {

/// Route n K + k takes token n to its expert number k. Sorted by expert, and then by token, the
/// routes are the N K rows on which the experts work. The tensors stay on the device.
struct Routes {
  /// `chosen` is int64 [N, K]. In it, `experts` itself stands for no expert.
  static Routes to(const at::Tensor& chosen, int64_t experts);

  /// The rows [N K, C] of `tokens` [N, C]. A token's gradient is summed in the order of its routes.
  at::Tensor gather(const at::Tensor& tokens) const;

  /// int64 [N K]: the route of each row.
  at::Tensor order;
  /// int64 [N, K]: the row of each route.
  at::Tensor rows;
  /// int32 [E]: where the rows of each expert end. Those of no expert come last.
  at::Tensor ends;
};

/// Multiplies each row by its expert's matrices. Gives [N K, all their outputs], side by side, with
/// zeros in the rows of no expert.
struct GroupedLinear {
  static constexpr std::string_view id = "grouped-linear/1";
  using Result = at::Tensor;

  /// The rows [N K, inputs], or if `gathers` the tokens [N, inputs].
  at::Tensor input;
  /// Each is [E, its outputs, inputs].
  std::vector<Parameter*> weights;
  Routes routes;
  bool gathers = false;
  /// Each expert's matmuls are quantized as those of a Linear on its rows.
  MatmulPrecision precision;

  OpFeatures features() const;
  Result reference() const;
  at::Tensor sorted_input() const { return gathers ? routes.gather(input) : input; }
};

/// Sums the rows of each token, times their gates, in the order of its routes. Gives [N, C].
struct CombineExperts {
  static constexpr std::string_view id = "combine-experts/1";
  using Result = at::Tensor;

  /// [N K, C]
  at::Tensor outputs;
  /// fp32 [N, K]
  at::Tensor gates;
  Routes routes;

  Result reference() const;
};

}  // namespace trainer::sdk
