#include "recording.h"

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "boxed_calls.h"

namespace trainer::cuda {
namespace {

struct Graph {
  std::vector<std::unique_ptr<void, c10::DeleterFnPtr>> memory;
  std::vector<std::function<void()>> steps;
};

struct Recording {
  int64_t number = 0;
  Graph graph;
  /// The bytes from before the first write.
  std::map<void*, std::pair<c10::Storage, std::vector<char>>> overwritten;
};

thread_local Recording* current = nullptr;

/// What is allocated during a recording has two owners, the tensor and the graph.
class GraphAllocator final : public c10::Allocator {
 public:
  explicit GraphAllocator(c10::Allocator* base) : base_(base) { instance = this; }

  c10::DataPtr allocate(size_t bytes) override {
    void* const data = base_->raw_allocate(bytes);
    if (current != nullptr && data != nullptr) {
      const std::scoped_lock lock(mutex_);
      owned_twice_.insert(data);
      current->graph.memory.emplace_back(data, &release);
    }
    return {data, data, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

 private:
  static void release(void* data) {
    const std::scoped_lock lock(instance->mutex_);
    if (instance->owned_twice_.erase(data) == 0) {
      instance->base_->raw_deallocate(data);
    }
  }

  static inline GraphAllocator* instance = nullptr;
  c10::Allocator* base_;
  std::mutex mutex_;
  std::set<void*> owned_twice_;
};

void remember_bytes(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  auto* const bytes = static_cast<char*>(storage.mutable_data());
  if (!current->overwritten.contains(bytes)) {
    current->overwritten[bytes] = {storage, {bytes, bytes + storage.nbytes()}};
  }
}

void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (runs_in_parts(op, *stack)) {
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard below(interception_key);
  const c10::FunctionSchema& schema = op.schema();
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    throw std::runtime_error(schema.name() + " would wait for the device during a capture");
  }
  if (makes_view(op)) {
    op.callBoxed(stack);
    return;
  }
  torch::jit::Stack arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
        alias != nullptr && alias->isWrite()) {
      std::ranges::for_each(tensors_in(arguments[index]), remember_bytes);
    }
  }
  op.callBoxed(stack);
  torch::jit::Stack results = torch::jit::last(*stack, schema.returns().size()).vec();
  replace_tensors(arguments, at_its_address);
  replace_tensors(results, at_its_address);
  current->graph.steps.emplace_back([op, arguments, targets = tensors_in(results)] {
    torch::jit::Stack again = arguments;
    op.callBoxed(again);
    const std::vector<at::Tensor> fresh = tensors_in(again);
    for (size_t index = 0; index < targets.size(); ++index) {
      if (targets[index].const_data_ptr() != fresh[index].const_data_ptr()) {
        targets[index].copy_(fresh[index]);
      }
    }
  });
}

}  // namespace

void allocate_for_recordings(c10::Allocator* base) {
  static auto* const allocator = new GraphAllocator(base);
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

std::function<void()> record_on_host(const std::function<void()>& work) {
  static int64_t recordings = 0;
  torch::Library library(torch::Library::IMPL, "_", interception_key, __FILE__, __LINE__);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
  Recording recording{++recordings};
  const auto undo = [&] {
    current = nullptr;
    for (const auto& [address, saved] : std::exchange(recording.overwritten, {})) {
      std::ranges::copy(saved.second, static_cast<char*>(address));
    }
  };
  const auto also_after_a_failure = c10::make_scope_exit(undo);
  current = &recording;
  {
    const c10::impl::IncludeDispatchKeyGuard intercepting(interception_key);
    work();
  }
  undo();
  return [graph = std::make_shared<Graph>(std::move(recording.graph))] {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    for (const std::function<void()>& step : graph->steps) {
      step();
    }
  };
}

void run_or_record(std::function<void()> kernel) {
  if (current != nullptr) {
    current->graph.steps.push_back(std::move(kernel));
  } else {
    kernel();
  }
}

int64_t number_of_recording() {
  return current != nullptr ? current->number : 0;
}

// A number that stands for a tensor must stay marked as one, or it would change the result's type.
at::Tensor at_its_address(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    return tensor;
  }
  return at::from_blob(
      tensor.data_ptr(), tensor.sizes(), tensor.strides(), [kept = tensor.storage()](void*) {},
      at::dtype(tensor.scalar_type()));
}

}  // namespace trainer::cuda
