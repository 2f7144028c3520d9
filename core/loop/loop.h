#pragma once

#include <string>
#include <utility>

#include <trainer/api/data.h>
#include <trainer/api/error.h>

#include "loop/assembly.h"
#include "loop/run_state.h"
#include "loop/saver.h"
#include "loop/stop_request.h"
#include "observe/events.h"

namespace trainer {

/// A run that is set up, with its state restored or initialised.
struct Job {
  Assembly* assembly = nullptr;
  const Dataset* training = nullptr;
  /// Null if nothing is held out.
  const Dataset* held_out = nullptr;
  /// The loop keeps its progress up to date.
  RunRecord* record = nullptr;
  Saver* saver = nullptr;
  StopRequest* stop = nullptr;
  Events* events = nullptr;
};

struct LoopResult {
  /// It stopped early, and the step that it reached is saved.
  bool preempted = false;
  /// The time in steps, less their waiting for saves.
  double productive_seconds = 0;
};

/// What every worker throws alike, in the same step.
class JointFailure : public Error {
 public:
  explicit JointFailure(const std::string& message, std::string tensor = "")
      : Error(message), tensor_(std::move(tensor)) {}

  /// Empty if none is known to be at fault.
  const std::string& tensor() const { return tensor_; }

 private:
  std::string tensor_;
};

/// Trains to `run.steps` or to a request to stop. On return every save is durable.
LoopResult run_loop(const Job& job);

}  // namespace trainer
