#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "observe/events.h"

namespace trainer {

/// The loop's side of a checkpointer, which it also stands in for when there is none.
class Saver {
 public:
  /// The arrays' memory must outlive it.
  Saver(Checkpointer* checkpointer, std::vector<StateArray> arrays, Events& events,
        Coordinator& workers);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  bool saves() const { return checkpointer_ != nullptr; }
  TierSet due(int64_t step, bool finished, bool preempted);
  void save(int64_t step, TierSet tiers, StateScalars scalars,
            std::optional<double> evaluation_loss);
  void wait_copied();
  /// Waits for every save, and reports them.
  void wait_durable();

  /// Reports the saves that have ended, and returns whether any save has failed.
  bool poll_failed();
  /// The message of the first save that failed. Every worker must ask, as only some may know yet.
  std::string failure() const;

 private:
  Checkpointer* checkpointer_;
  StateTree state_;
  Events* events_;
  Coordinator* workers_;
  std::string failure_;
};

}  // namespace trainer
