// The arithmetic of training steps. It is queued first and read afterwards, so that a device can
// work on one step while the loop looks at the one before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "loop/step_control.h"

namespace trainer {

struct StepResult {
  int64_t step = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double weight = 0;
  /// Spent waiting for its rows.
  double data_seconds = 0;
  Verdict verdict;
  /// Sums over the weighted targets of whatever the model adds.
  std::map<std::string, double> metrics;
  /// The first parameter whose gradient is not finite; empty if there is none.
  std::string non_finite_gradient;
  /// With `log.norms`, for each trainable parameter of the model: squared, and the gradients'
  /// perhaps with the loss scale.
  std::vector<double> squared_gradients;
  std::vector<double> squared_weights;
};

class Stepper {
 public:
  /// Begins to read the rows of the steps after `progress`.
  Stepper(Assembly& assembly, const Dataset& training, const Progress& progress);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper();

  /// Sends the next step's rows forward and backward. The gradients are those of the mean loss over
  /// all of its targets, however it was cut into micro-batches. Changes no state that is saved.
  /// A step that `is_watched` runs op by op, and not as a recording.
  void queue_gradients(bool is_watched = false);
  /// Transforms, judges and clips the gradients, and applies them unless the step is skipped.
  /// `before_change` is called before the state that is saved can first change. Unless the device
  /// decides alone, `once_decided` is called when the outcome needs no other worker any more.
  void queue_update(const std::function<void()>& once_decided,
                    const std::function<void()>& before_change);

  /// Whether a step is left to read. Unless `all` are wanted, the newest may be left running. Once
  /// all are read, the device is idle.
  bool has_result(bool all) const;
  /// Waits for the oldest step that is unread.
  StepResult take_result();

  /// Every worker calls it. Sends that step's rows forward and backward again,
  /// and says where a value is first not finite; see `locate_non_finite`.
  std::string locate_fault(const StepResult& result);

  /// All of the above, where nothing else reads the state.
  StepResult take_whole_step();

 private:
  class Work;
  std::unique_ptr<Work> work_;
};

}  // namespace trainer
