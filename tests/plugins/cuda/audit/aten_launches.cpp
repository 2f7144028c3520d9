#include <algorithm>
#include <format>
#include <set>
#include <string>
#include <vector>

#include <ATen/ExpandUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <trainer/api/state.h>

#include "../host/boxed_calls.h"
#include "launches.h"
#include "ledger.h"

namespace trainer::cuda {
namespace {

using Names = std::set<std::string_view>;
using torch::jit::Stack;

const Names allocations{"empty",         "empty_like",   "new_empty",
                        "empty_strided", "_unsafe_view", "new_empty_strided"};
const Names matmuls{"mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_", "_scaled_mm"};
const Names copies{"copy_", "_to_copy", "clone", "cat", "stack", "constant_pad_nd", "repeat"};
const Names gathers{"index_select", "embedding", "gather"};
/// These take only the shape or the memory of their first argument.
const Names overwriting{"copy_",    "zero_",    "fill_",      "new_zeros",
                        "new_ones", "new_full", "zeros_like", "ones_like"};

/// A tensor that is broadcast is read only once.
int64_t bytes_of(const std::vector<at::Tensor>& tensors) {
  int64_t sum = 0;
  for (const at::Tensor& tensor : tensors) {
    int64_t bytes = tensor.is_meta() ? tensor.element_size() : 0;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      bytes *= tensor.stride(axis) != 0 ? tensor.size(axis) : 1;
    }
    sum += bytes;
  }
  return sum;
}

std::string shape_of(const at::Tensor& tensor) {
  return c10::toString(tensor.scalar_type()) + describe(tensor.sizes().vec());
}

class Call {
 public:
  Call(const c10::OperatorHandle& op, Stack arguments)
      : op_(op),
        name_(op.schema().name().substr(std::string_view("aten::").size())),
        arguments_(std::move(arguments)),
        inputs_(tensors_in(arguments_)) {}

  Stack run_and_list() const {
    const bool is_on_device = std::ranges::any_of(inputs_, &at::Tensor::is_meta);
    if (is_on_device &&
        (op_.hasTag(at::Tag::data_dependent_output) || op_.hasTag(at::Tag::dynamic_output_shape))) {
      Ledger::instance().add({"wait", name_});
      return run_on_host(/*one_element=*/false);
    }
    if (const c10::IValue device = argument("device");
        name_ == "copy_" ? inputs_[0].device() != inputs_[1].device()
                         : name_ == "_to_copy" && device.isDevice() &&
                               device.toDevice() != inputs_[0].device()) {
      return transfer();
    }
    Stack results = run();
    const std::vector<at::Tensor> outputs = tensors_in(results);
    if (bytes_of(outputs) > 0 && !makes_view(op_) && !allocations.contains(name_)) {
      Ledger::instance().add(launch_for(outputs));
    }
    return results;
  }

 private:
  c10::IValue argument(std::string_view name) const {
    const std::optional<int> index = op_.schema().argumentIndexWithName(name);
    return index ? arguments_[*index] : c10::IValue();
  }

  // What comes back is all ones, which the loop reads as a finite loss and an applied update.
  Stack transfer() const {
    const bool is_read_back = inputs_.back().is_meta();
    Ledger::instance().add({argument("non_blocking").toBool() ? "transfer" : "wait",
                            is_read_back ? "copy to the host" : "copy from the host",
                            shape_of(inputs_.back())});
    const at::Tensor target =
        name_ == "copy_"
            ? inputs_[0]
            : at::empty(inputs_[0].sizes(),
                        at::device(argument("device").toDevice())
                            .dtype(argument("dtype").isNone() ? inputs_[0].scalar_type()
                                                              : argument("dtype").toScalarType()));
    return {is_read_back ? target.fill_(1) : target};
  }

  // For many ops, only PyTorch's Python can work out the shapes of the results.
  Stack run() const {
    if (op_.schema().is_mutable() && op_.schema().returns().size() == 1 && !makes_view(op_)) {
      return {op_.schema().arguments().back().is_out() ? arguments_.back() : arguments_.front()};
    }
    try {
      Stack stack = arguments_;
      op_.callBoxed(stack);
      return stack;
    } catch (const c10::NotImplementedError&) {
      return run_on_host(op_.hasTag(at::Tag::pointwise));
    }
  }

  /// Runs the op on zeros. One element is enough to find the type of a pointwise op's result.
  Stack run_on_host(bool one_element) const {
    Stack stack = arguments_;
    at::DimVector sizes;
    replace_tensors(stack, [&](const at::Tensor& tensor) {
      sizes = one_element ? at::infer_size_dimvector(sizes, tensor.sizes()) : sizes;
      return tensor.is_meta() ? at::zeros(one_element ? at::DimVector(tensor.dim(), 1)
                                                      : at::DimVector(tensor.sizes()),
                                          tensor.scalar_type())
                              : tensor;
    });
    op_.callBoxed(stack);
    replace_tensors(stack, [&](const at::Tensor& result) {
      return at::empty(one_element ? at::IntArrayRef(sizes) : result.sizes(),
                       result.options().device(c10::kMeta));
    });
    return stack;
  }

  Launch launch_for(const std::vector<at::Tensor>& outputs) const {
    std::vector<at::Tensor> read = inputs_;
    if (op_.schema().arguments().back().is_out()) {
      read.resize(read.size() - outputs.size());
    }
    if (const c10::IValue beta = argument("beta");
        overwriting.contains(name_) || (!beta.isNone() && beta.toScalar().equal(0))) {
      read.erase(read.begin());
    }
    const int64_t bytes = bytes_of(gathers.contains(name_) ? outputs : read) + bytes_of(outputs);
    if (matmuls.contains(name_)) {
      const bool is_scaled = name_ == "_scaled_mm";
      const auto factors = is_scaled ? read.begin() : read.end() - 2;
      const at::Tensor& left = factors[0];
      return {"matmul",
              left.scalar_type() == at::kFloat ? "fp32"
              : is_scaled                      ? "fp8"
                                               : "16-bit",
              std::format("{} x {}", shape_of(left), shape_of(factors[1])),
              2 * outputs[0].numel() * left.size(-1),
              bytes,
              bytes};
    }
    const bool is_copy = copies.contains(name_);
    const std::string shapes =
        (is_copy ? shape_of(read.front()) + " to " : "") + shape_of(outputs.front());
    return {is_copy ? "copy" : "aten", name_, shapes, 0, bytes, is_copy ? 0 : bytes};
  }

  const c10::OperatorHandle& op_;
  std::string name_;
  Stack arguments_;
  std::vector<at::Tensor> inputs_;
};

void list_call(const c10::OperatorHandle& op, Stack* stack) {
  if (runs_in_parts(op, *stack)) {
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard below(interception_key);
  const size_t count = op.schema().arguments().size();
  Stack arguments = torch::jit::last(*stack, count).vec();
  const auto names_device = [](const c10::IValue& value) {
    return value.isDevice() && value.toDevice().is_meta();
  };
  if (std::ranges::none_of(tensors_in(arguments), &at::Tensor::is_meta) &&
      std::ranges::none_of(arguments, names_device)) {
    op.callBoxed(stack);
    return;
  }
  torch::jit::drop(*stack, count);
  std::ranges::move(Call(op, std::move(arguments)).run_and_list(), std::back_inserter(*stack));
}

}  // namespace

void list_aten_calls() {
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "_", interception_key, __FILE__, __LINE__);
  library->fallback(torch::CppFunction::makeFromBoxedFunction<&list_call>());
  c10::impl::tls_set_dispatch_key_included(interception_key, true);
}

}  // namespace trainer::cuda
