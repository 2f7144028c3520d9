// Keeps the optimizer's state and the fp32 masters in host memory, and lends them to the device for
// their part of an update.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include <trainer/api/tensor/backend.h>

#include "network/parameter_memory.h"

namespace trainer {

class Offload {
 public:
  /// Whether the device has only a 16-bit copy of this parameter's master.
  static bool takes_master_of(const Parameter& parameter) {
    return parameter.trainable() && parameter.stored_type() != parameter.gradient_type();
  }

  /// Allocates pinned memory for those masters, and gives it to the slots, as zeros.
  Offload(Backend& backend, std::span<Parameter* const> parameters,
          std::span<DeclaredSlots::Slot* const> slots);

  /// Null if the device has the master itself.
  const at::Tensor* master_of(const Parameter& parameter) const;
  /// Renews the device's copies, after the masters were written.
  void copy_masters_to_device() const;

  /// While `update` runs, these parameters' masters and slots are on the device. The copies are
  /// only queued, so the device must be idle before the host reads what they write.
  void lend(std::span<Parameter* const> parameters, const std::function<void()>& update) const;

 private:
  c10::Device device_;
  std::map<const Parameter*, at::Tensor> masters_;
  std::map<const Parameter*, std::vector<at::Tensor*>> slots_;
};

}  // namespace trainer
