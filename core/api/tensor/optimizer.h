// The interface of an optimizer, which turns gradients into an update of the weights.
#pragma once

#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/component.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

class Group;
class OpTable;

struct OptimizerSetup {
  /// Trainable parameters that share their options and learning rate. They have no tensors yet.
  std::vector<Parameter*> parameters;
  StateSlots* state = nullptr;
  /// The workers that have these same parameters, in slices or in copies, and may share out work.
  Group* workers = nullptr;
  /// What the host multiplies the scheduled learning rate of these parameters by.
  double rate_scale = 1;
  /// The type of the run's matmuls.
  at::ScalarType dtype = at::kFloat;
};

/// The values are scalar tensors on the device, so that an update need not wait for it.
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
  /// fp32, in place of `base_weight_decay`. Undefined unless a scheduler drives that.
  at::Tensor weight_decay;
};

/// The host creates one for each group of parameters.
class Optimizer : public Component {
 public:
  static constexpr Kind kind = Kind::optimizer;

  /// The learning rate that the scheduler scales.
  virtual double base_learning_rate() const = 0;
  /// False if it ignores `Update::learning_rate`.
  virtual bool follows_rate() const { return true; }
  /// Nothing unless it honours `Update::weight_decay`.
  virtual std::optional<double> base_weight_decay() const { return std::nullopt; }
  /// Whether it can update a shard: it is element-wise, or sums over `Parameter::shards` itself.
  /// If not, the host gathers whole tensors for it.
  virtual bool takes_shards() const = 0;

  virtual void declare(const OptimizerSetup& setup) = 0;
  /// Comes before each `update`, and changes no state. Collectives belong here: then the loss of a
  /// worker leaves nobody half updated.
  virtual void prepare(const Update& /*update*/) {}
  /// Changes the masters. The host then marks them written, once, and discards the gradients.
  virtual void update(const Update& update) = 0;

  /// Whether it takes masters and gradients in bf16, and rounds the masters stochastically.
  virtual bool takes_bf16_masters() const { return false; }
};

}  // namespace trainer
