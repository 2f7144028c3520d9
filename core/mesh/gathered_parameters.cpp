#include "mesh/gathered_parameters.h"

#include <map>

#include <trainer/api/tensor/group.h>

namespace trainer {

GatheredParameters::GatheredParameters(const std::vector<Parameter*>& trainable) {
  // Taking turns for each shape spreads the large parameters evenly, and alike in every stage.
  std::map<Shape, int> turns;
  for (Parameter* parameter : trainable) {
    const int turn = turns[parameter->shape()]++;
    if (!parameter->is_here()) {
      continue;
    }
    const Group& shards = parameter->shards();
    if (shards.size() == 1) {
      parameters_.push_back(parameter);
      continue;
    }
    Split& split = splits_.emplace_back(parameter);
    if (turn % shards.size() == shards.rank()) {
      split.whole = std::make_unique<Parameter>(parameter->name(), parameter->shape(),
                                                parameter->role(), nullptr);
      parameters_.push_back(split.whole.get());
    }
  }
}

size_t GatheredParameters::bytes() const {
  size_t bytes = 0;
  for (const auto& [parameter, whole] : splits_) {
    bytes += whole ? 2 * sizeof(float) * element_count(parameter->shape()) : 0;
  }
  return bytes;
}

void GatheredParameters::around(const std::function<void()>& update) {
  for (const auto& [parameter, whole] : splits_) {
    const at::Tensor master = parameter->whole(parameter->master());
    const at::Tensor gradient = parameter->whole(parameter->gradient());
    if (whole) {
      whole->bind(master, gradient);
      (void)whole->gradient_target();  // Marks the gradient as written.
    }
  }
  update();
  for (const auto& [parameter, whole] : splits_) {
    const at::Tensor values =
        whole ? whole->master() : parameter->master().new_zeros(parameter->shape());
    parameter->shards().sum(values);
    parameter->master().copy_(parameter->slice_of(values));
    if (whole) {
      whole->bind({}, {});
    }
  }
}

}  // namespace trainer
