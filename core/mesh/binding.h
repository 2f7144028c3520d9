// Gives a handle and its members their tensors.
#pragma once

#include <functional>

#include <trainer/api/tensor/parameter.h>

namespace trainer {

using Bind = void (Parameter::*)(at::Tensor master, at::Tensor gradient);

/// The members' parts lie back to back in `masters`. `gradient_of` is asked for each of the
/// `gradient_holders`, and may be empty if nothing trains.
void bind_parts(Parameter& handle, Bind bind, const at::Tensor& masters,
                const std::function<at::Tensor(Parameter&)>& gradient_of);

/// Returns what has a gradient tensor: the handle if all its members train, else those that do.
std::vector<Parameter*> gradient_holders(Parameter& handle);

}  // namespace trainer
