#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/component.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

class OpTable;

/// Host-owned.
struct OptimizerSetup {
  /// The trainable ones. They have no tensors yet.
  std::vector<Parameter*> parameters;
  StateSlots* state = nullptr;
};

/// The values are scalar tensors on the device, so that an update need not wait for it. Host-owned.
struct Update {
  const OpTable* ops = nullptr;
  /// fp32.
  at::Tensor learning_rate;
  /// fp32. Every gradient counts as multiplied by this: it unscales and clips.
  at::Tensor gradient_multiplier;
  /// int64: the number of this update among the applied ones, from 1.
  at::Tensor count;
  /// bool: if true, nothing may change. Undefined unless the optimizer is `Replayable`.
  at::Tensor skip;
};

class TRAINER_API Optimizer : public Component {
 public:
  static constexpr Kind kind = Kind::optimizer;

  /// What the scheduler takes as its base.
  virtual double base_learning_rate() const = 0;
  /// Whether each element's update depends on that element alone, so that shards will do.
  virtual bool is_elementwise() const = 0;

  virtual void declare(const OptimizerSetup& setup) = 0;
  /// Changes the masters. The host then marks them written, once, and discards the gradients.
  virtual void update(const Update& update) = 0;
};

}  // namespace trainer
