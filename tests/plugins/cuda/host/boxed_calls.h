// Helps to intercept ATen's calls, whose arguments and results then come as lists of values.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

namespace trainer::cuda {

/// A key below autograd and autocast, which LibTorch's C++ does not use.
inline constexpr c10::DispatchKey interception_key = c10::DispatchKey::Fake;

/// Runs an op that is made of others, so that those are intercepted. Autograd's key does that too,
/// unless it is switched off. An op such as silu_backward has parts only for devices without a
/// kernel for it, and they round differently.
inline bool runs_in_parts(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  constexpr c10::DispatchKey composite = c10::DispatchKey::CompositeImplicitAutograd;
  const bool has_parts =
      op.hasKernelForDispatchKey(composite) && !op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  if (has_parts) {
    op.callBoxedForDispatchKey(composite, stack);
  }
  return has_parts;
}

inline std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      tensors.push_back(value.toTensor());
    } else if (value.isTensorList()) {
      std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
    }
  }
  return tensors;
}

inline void replace_tensors(torch::jit::Stack& values,
                            const std::function<at::Tensor(const at::Tensor&)>& replacement) {
  for (c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      value = replacement(value.toTensor());
    } else if (value.isTensorList()) {
      std::vector<at::Tensor> list = value.toTensorVector();
      std::ranges::transform(list, list.begin(), replacement);
      value = list;
    }
  }
}

/// Whether the op changes only how memory is seen.
inline bool makes_view(const c10::OperatorHandle& op) {
  const auto is_only_aliased = [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && !argument.alias_info()->isWrite();
  };
  return op.hasTag(at::Tag::inplace_view) ||
         std::ranges::any_of(op.schema().arguments(), is_only_aliased);
}

}  // namespace trainer::cuda
