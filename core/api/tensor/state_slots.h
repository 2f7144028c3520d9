// How optimizers and transforms declare the tensors that a checkpoint must hold for them.
#pragma once

#include <stdexcept>
#include <string>

#include <ATen/core/Tensor.h>

#include <trainer/api/packing.h>
#include <trainer/api/state.h>

namespace trainer {

class Parameter;

/// Where an optimizer or a transform declares its tensors. The host allocates them later, as
/// zeros, then saves and restores them. The references stay valid for the run.
class StateSlots {
 public:
  /// Shaped and split like `parameter`; stored as `<name>/<parameter's name>`.
  virtual const at::Tensor& like(Parameter& parameter, std::string name, at::ScalarType dtype) = 0;
  /// Stored in the same way, but of its own shape, and whole wherever the parameter is.
  virtual const at::Tensor& beside(Parameter& parameter, std::string name, Shape shape,
                                   at::ScalarType dtype) = 0;
  /// Whole on every worker.
  virtual const at::Tensor& replicated(StatePath path, Shape shape, at::ScalarType dtype) = 0;
  /// As `like`, for a parameter with several axes, but in bytes; see packing.h.
  virtual const at::Tensor& packed_like(Parameter& /*parameter*/, const std::string& /*name*/,
                                        Packing /*packing*/) {
    throw std::logic_error("these slots cannot be packed");
  }

 protected:
  ~StateSlots() = default;
};

}  // namespace trainer
