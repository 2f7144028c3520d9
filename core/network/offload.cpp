#include "network/offload.h"

#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>

namespace trainer {
namespace {

at::Tensor pinned_zeros(DeviceMemory& memory, const Shape& shape, at::ScalarType dtype) {
  const std::shared_ptr<std::byte> bytes =
      memory.allocate_staging(element_count(shape) * c10::elementSize(dtype));
  return at::from_blob(bytes.get(), shape, [bytes](void*) {}, at::dtype(dtype)).zero_();
}

}  // namespace

Offload::Offload(Backend& backend, std::span<Parameter* const> parameters,
                 std::span<DeclaredSlots::Slot* const> slots)
    : device_(backend.device()) {
  for (const Parameter* parameter : parameters) {
    if (takes_master_of(*parameter)) {
      masters_[parameter] = pinned_zeros(backend.memory(), parameter->slice().extent, at::kFloat);
    }
  }
  for (DeclaredSlots::Slot* slot : slots) {
    slot->tensor = pinned_zeros(backend.memory(), slot->slice().extent, slot->dtype);
    slots_[slot->parameter].push_back(&slot->tensor);
  }
}

const at::Tensor* Offload::master_of(const Parameter& parameter) const {
  const auto found = masters_.find(&parameter);
  return found != masters_.end() ? &found->second : nullptr;
}

void Offload::copy_masters_to_device() const {
  for (const auto& [parameter, master] : masters_) {
    parameter->master().copy_(master);
  }
}

void Offload::lend(std::span<Parameter* const> parameters,
                   const std::function<void()>& update) const {
  struct Loan {
    at::Tensor on_host;
    at::Tensor on_device;
    /// One of these two is null.
    at::Tensor* slot;
    Parameter* parameter;
  };
  std::vector<Loan> loans;
  const auto add = [&](const at::Tensor& on_host, at::Tensor* slot, Parameter* parameter) {
    const at::Tensor on_device = at::empty(on_host.sizes(), on_host.options().device(device_));
    loans.push_back({on_host, on_device.copy_(on_host, /*non_blocking=*/true), slot, parameter});
  };
  for (Parameter* parameter : parameters) {
    if (const at::Tensor* master = master_of(*parameter)) {
      add(*master, nullptr, parameter);
    }
    if (const auto found = slots_.find(parameter); found != slots_.end()) {
      for (at::Tensor* slot : found->second) {
        add(*slot, slot, nullptr);
      }
    }
  }
  const auto show = [&](bool lent) {
    for (const auto& [on_host, on_device, slot, parameter] : loans) {
      if (slot != nullptr) {
        *slot = lent ? on_device : on_host;
      } else {
        parameter->show_instead(lent ? on_device : at::Tensor());
      }
    }
  };
  {
    const auto take_back = c10::make_scope_exit([&] { show(false); });
    show(true);
    update();
  }
  for (const Loan& loan : loans) {
    loan.on_host.copy_(loan.on_device, /*non_blocking=*/true);
    if (loan.parameter != nullptr) {
      loan.parameter->master().copy_(loan.on_device);
    }
  }
}

}  // namespace trainer
