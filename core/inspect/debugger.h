// Stores tensors and logs their statistics, in the steps that [debug] chooses.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "assembly/assembly.h"
#include "inspect/inspect_options.h"
#include "observe/events.h"

namespace trainer {

/// Every worker makes the same calls.
class Debugger {
 public:
  Debugger(const Assembly& assembly, std::filesystem::path folder, Events& events);
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  ~Debugger();

  bool watches(int64_t step) const { return window_ && window_->has(step); }

  /// Runs the step's forward and backward passes, whose gradients are multiplied by `loss_scale`.
  void watch_training(int64_t step, double loss_scale, const std::function<void()>& passes);
  /// Sums what `watch_training` saw over the workers, and logs it.
  void report();
  /// Watches an evaluation and reports it, unless `passes` returns false for being cut short.
  void watch_evaluation(int64_t step, const std::function<bool()>& passes);

 private:
  class Findings;

  const Assembly* assembly_;
  std::filesystem::path folder_;
  Events* events_;
  std::optional<StepWindow> window_;
  std::unique_ptr<Findings> findings_;
  bool has_listed_names_ = false;
};

}  // namespace trainer
