// Gives an objective each micro-batch at the model's head, and turns its loss into the model's.
#pragma once

#include <map>
#include <string>

#include "assembly/assembly.h"

namespace trainer {

struct BatchLoss {
  const Objective* objective = nullptr;
  /// Null if there is none.
  Network* teacher = nullptr;
  /// Those of the PreparedBatch, on the device.
  std::map<std::string, at::Tensor> columns;
  /// The width of the tables.
  int64_t width = 0;
  /// Multiplies the loss. A step divides by the targets' weight, which this makes up for.
  double factor = 1;
  bool disables_dropout = false;

  /// Sets `LocalBatch::complete`.
  void attach_to(LocalBatch& batch) const;
};

}  // namespace trainer
