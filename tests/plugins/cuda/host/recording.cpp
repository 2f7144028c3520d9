#include "recording.h"

#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

namespace trainer::cuda {
namespace {

// A key below autograd and autocast, which LibTorch's C++ does not use.
constexpr c10::DispatchKey recording_key = c10::DispatchKey::Fake;

using Steps = std::vector<std::function<void()>>;

struct Recording {
  Steps steps;
  /// The bytes from before the first write.
  std::map<c10::StorageImpl*, std::pair<c10::Storage, std::vector<char>>> overwritten;
};

thread_local Recording* current = nullptr;

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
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

void remember_bytes(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  const auto* const bytes = static_cast<const char*>(storage.data());
  if (!current->overwritten.contains(storage.unsafeGetStorageImpl())) {
    current->overwritten[storage.unsafeGetStorageImpl()] = {storage,
                                                            {bytes, bytes + storage.nbytes()}};
  }
}

void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(recording_key);
  const c10::FunctionSchema& schema = op.schema();
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    throw std::runtime_error(schema.name() + " would wait for the device during a capture");
  }
  const torch::jit::Stack arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
        alias != nullptr && alias->isWrite()) {
      std::ranges::for_each(tensors_in(arguments[index]), remember_bytes);
    }
  }
  op.callBoxed(stack);
  if (op.hasTag(at::Tag::inplace_view)) {
    return;
  }
  const auto results = tensors_in(torch::jit::last(*stack, schema.returns().size()));
  current->steps.emplace_back([op, arguments, results] {
    torch::jit::Stack again = arguments;
    op.callBoxed(again);
    const std::vector<at::Tensor> fresh = tensors_in(again);
    for (size_t index = 0; index < results.size(); ++index) {
      if (!results[index].is_alias_of(fresh[index])) {
        results[index].copy_(fresh[index]);
      }
    }
  });
}

}  // namespace

std::function<void()> record_on_host(const std::function<void()>& work) {
  torch::Library library(torch::Library::IMPL, "_", recording_key, __FILE__, __LINE__);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
  Recording recording;
  current = &recording;
  const auto undo = c10::make_scope_exit([&] {
    current = nullptr;
    for (const auto& [address, saved] : recording.overwritten) {
      std::ranges::copy(saved.second, static_cast<char*>(saved.first.mutable_data()));
    }
  });
  const c10::impl::IncludeDispatchKeyGuard intercepting(recording_key);
  work();
  return [steps = std::make_shared<Steps>(std::move(recording.steps))] {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    for (const std::function<void()>& step : *steps) {
      step();
    }
  };
}

void run_or_record(std::function<void()> kernel) {
  if (current != nullptr) {
    current->steps.push_back(std::move(kernel));
  } else {
    kernel();
  }
}

}  // namespace trainer::cuda
