// Whole tensors for an optimizer that cannot work on shards.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include <trainer/api/tensor/parameter.h>

namespace trainer {

/// The workers that share a parameter take turns, from parameter to parameter, at holding a whole
/// stand-in for it and its optimizer state. So none of them holds the whole model.
class GatheredParameters {
 public:
  /// Of all stages, once they are placed.
  explicit GatheredParameters(const std::vector<Parameter*>& trainable);

  /// What this worker's optimizer updates: its stand-ins, and the parameters that are not split.
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  /// Of the stand-ins' masters and gradients.
  size_t bytes() const;

  /// Fills the stand-ins, calls `update`, and deals their new values out to the shards.
  void around(const std::function<void()>& update);

 private:
  struct Split {
    Parameter* parameter;
    /// Null if another worker has it.
    std::unique_ptr<Parameter> whole;
  };

  std::vector<Split> splits_;
  std::vector<Parameter*> parameters_;
};

}  // namespace trainer
