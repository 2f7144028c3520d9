// Traces the steps that [profile] chooses, each with its evaluation and its save.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "assembly/assembly.h"
#include "inspect/inspect_options.h"

namespace trainer {

class Profiler {
 public:
  Profiler(const Assembly& assembly, std::filesystem::path folder);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  /// Writes the trace if the run has ended within a window.
  ~Profiler();

  /// Gives the same answer on every worker, whether that worker writes a trace or not.
  bool watches(int64_t step) const { return window_ && window_->has(step); }
  void begin_step(int64_t step);
  /// Returns whether it has written a trace.
  bool end_step(int64_t step);

 private:
  class Session;
  void finish();

  const Assembly* assembly_;
  std::filesystem::path folder_;
  std::optional<StepWindow> window_;
  std::unique_ptr<Session> session_;
};

}  // namespace trainer
