#include "mesh/binding.h"

#include <algorithm>

#include "mesh/layout.h"

namespace trainer {

std::vector<Parameter*> gradient_holders(Parameter& handle) {
  std::vector<Parameter*> members = members_of(handle);
  const size_t frozen = std::erase_if(members, std::not_fn(&Parameter::trainable));
  return frozen == 0 ? std::vector{&handle} : members;
}

void bind_parts(Parameter& handle, Bind bind, const at::Tensor& masters,
                const std::function<at::Tensor(Parameter&)>& gradient_of) {
  const std::vector<Parameter*> holders = gradient_holders(handle);
  const auto own_gradient = [&](Parameter* parameter) {
    return gradient_of && std::ranges::count(holders, parameter) > 0 ? gradient_of(*parameter)
                                                                     : at::Tensor();
  };
  const at::Tensor gradients = own_gradient(&handle);
  (handle.*bind)(masters, gradients);
  int64_t first = 0;
  for (Parameter* member : handle.members()) {
    const int64_t rows = member->part().extent[0];
    // Views share a version counter, so with views, writing one would fail another's backward.
    const auto rows_of = [&](const at::Tensor& all) {
      return all.narrow(0, first, rows).variable_data();
    };
    (member->*bind)(rows_of(masters),
                    gradients.defined() ? rows_of(gradients) : own_gradient(member));
    first += rows;
  }
}

}  // namespace trainer
