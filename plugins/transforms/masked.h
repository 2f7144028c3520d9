// What sparsity and selective gradients share: parameters with a boolean for each element.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/transform.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::transforms {

struct Masked {
  Parameter* parameter = nullptr;
  /// It covers this worker's slice.
  const at::Tensor* mask = nullptr;
};

/// Each is stored as `<name>/<parameter's name>`.
inline std::vector<Masked> declare_masks(const std::vector<Parameter*>& parameters,
                                         const std::string& name, StateSlots& slots) {
  std::vector<Masked> all(parameters.size());
  std::ranges::transform(parameters, all.begin(), [&](Parameter* parameter) {
    return Masked{parameter, &slots.like(*parameter, name, at::kBool)};
  });
  return all;
}

inline std::vector<Masked> those_here(std::vector<Masked> all) {
  std::erase_if(all, [](const Masked& one) { return !one.parameter->is_here(); });
  return all;
}

inline std::vector<Masked> those_trained(std::vector<Masked> all) {
  std::erase_if(all, [](const Masked& one) { return !one.parameter->trainable(); });
  return all;
}

inline void mask_gradients(std::span<const Masked> all, const TransformStep& step) {
  sdk::ApplyMasks op;
  for (const auto& [parameter, mask] : all) {
    op.entries.push_back({parameter->gradient(), *mask});
  }
  step.ops->run(op);
}

/// Masks the weights and the optimizer's state. `others` is empty, or has for each weight what its
/// other elements become in place of zeros.
inline void mask_weights(std::span<const Masked> all, const TransformStep& step,
                         const Tensors& others = {}) {
  sdk::ApplyMasks op;
  for (size_t index = 0; index < all.size(); ++index) {
    const auto& [parameter, mask] = all[index];
    op.entries.push_back(
        {parameter->master(), *mask, others.empty() ? at::Tensor() : others[index]});
    parameter->mark_written();
    const at::Tensor of_state = step.optimizer_state_is_whole ? parameter->whole(*mask) : *mask;
    for (const at::Tensor& state : step.optimizer_state(*parameter)) {
      op.entries.push_back({state, of_state});
    }
  }
  step.ops->run(op);
}

}  // namespace trainer::transforms
