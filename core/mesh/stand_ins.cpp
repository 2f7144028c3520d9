#include "mesh/stand_ins.h"

#include <map>

#include <trainer/api/tensor/group.h>

namespace trainer {

StandIns::StandIns(const std::vector<Parameter*>& trainable) {
  // Counting each shape apart spreads the large ones evenly, and alike in every stage.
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
      split.stand_in = std::make_unique<Parameter>(parameter->name(), parameter->shape(),
                                                   parameter->role(), nullptr);
      parameters_.push_back(split.stand_in.get());
    }
  }
}

size_t StandIns::bytes() const {
  size_t bytes = 0;
  for (const auto& [parameter, stand_in] : splits_) {
    bytes += stand_in ? 2 * sizeof(float) * element_count(parameter->shape()) : 0;
  }
  return bytes;
}

void StandIns::around(const std::function<void()>& update) {
  for (const auto& [parameter, stand_in] : splits_) {
    const at::Tensor master = parameter->whole(parameter->master());
    const at::Tensor gradient = parameter->whole(parameter->gradient());
    if (stand_in) {
      stand_in->bind(master, gradient);
      (void)stand_in->gradient_target();  // Marks the gradient as written.
    }
  }
  update();
  for (const auto& [parameter, stand_in] : splits_) {
    const at::Tensor values =
        stand_in ? stand_in->master() : parameter->master().new_zeros(parameter->shape());
    parameter->shards().sum(values);
    parameter->master().copy_(parameter->slice_of(values));
    if (stand_in) {
      stand_in->bind({}, {});
    }
  }
}

}  // namespace trainer
