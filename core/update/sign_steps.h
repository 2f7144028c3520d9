// Updates the parameters that have called `Parameter::step_by_sign`.
#pragma once

#include <vector>

#include <trainer/api/tensor/parameter.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer {

class SignSteps {
 public:
  explicit SignSteps(const std::vector<Parameter*>& trainable) {
    for (Parameter* parameter : trainable) {
      if (parameter->sign_rate() > 0) {
        steps_.push_back({parameter});
      }
    }
  }

  /// Once the gradients are complete. It leaves zeros for the norm and the optimizer.
  void take_gradients() {
    for (auto& [parameter, next] : steps_) {
      next = parameter->master().sub(parameter->gradient().sign(), parameter->sign_rate());
      parameter->gradient().zero_();
    }
  }

  /// After the optimizer, whose weight decay this overwrites. `skip` is that of the `Update`.
  void apply(const at::Tensor& skip) const {
    for (const auto& [parameter, next] : steps_) {
      sdk::store_unless(skip, parameter->master(), next);
    }
  }

 private:
  struct Step {
    Parameter* parameter = nullptr;
    at::Tensor next;
  };

  std::vector<Step> steps_;
};

}  // namespace trainer
