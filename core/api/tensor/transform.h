#pragma once

#include <cstdint>

#include <trainer/api/component.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

/// Host-owned.
struct TransformSetup {
  ModelGraph* graph = nullptr;
  StateSlots* state = nullptr;
};

/// Host-owned.
struct TransformStep {
  /// The step under way; for `start`, the number of steps done.
  int64_t step = 0;
  uint64_t seed = 0;
};

/// Changes a declared model and its updates. Transforms run in the order of the configuration.
class TRAINER_API Transform : public Component {
 public:
  static constexpr Kind kind = Kind::transform;

  /// Before allocation: add or freeze parameters, hook sites, declare state.
  virtual void declare(const TransformSetup& setup) = 0;
  /// Once the weights are initialised, or `restored` together with this transform's state.
  virtual void start(const TransformStep& /*step*/, bool /*restored*/) {}
  /// When the gradients are complete and unscaled, before their norm is taken.
  virtual void transform_gradients(const TransformStep& /*step*/) {}
  /// After each applied update.
  virtual void transform_weights(const TransformStep& /*step*/) {}
};

}  // namespace trainer
