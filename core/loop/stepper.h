// The arithmetic of a training step, in the pieces between which the loop decides.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include <trainer/api/data.h>

#include "loop/assembly.h"

namespace trainer {

/// This worker's part of one step.
struct StepSums {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double weight = 0;
  /// Over the weighted targets: "loss", and whatever the model adds.
  std::map<std::string, double> metrics;
};

class Stepper {
 public:
  /// Begins to read the rows of the steps after `progress`.
  Stepper(Assembly& assembly, const Dataset& training, const Progress& progress);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper();

  /// Runs the next step's rows forward and backward. The gradients are then those of the mean loss
  /// over all of its targets, however it was cut into micro-batches.
  StepSums accumulate_gradients();
  void transform_gradients(int64_t step);
  double squared_gradient_norm();

  /// The rate of the update that follows `applied` others.
  double learning_rate(int64_t applied) const;
  /// Clips the gradients, whose norm is `norm`, and applies them as update `progress.updates`.
  void update(const Progress& progress, double rate, double norm);
  void discard_gradients();

  /// The first parameter whose gradient is not finite; empty if there is none.
  std::string non_finite_gradient() const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
