// The failure of a run that has diverged, and how far back its rollbacks can reach.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/recovery.h"
#include "loop/joint_failure.h"
#include "state/run_state.h"

namespace trainer {

class Divergence : public JointFailure {
 public:
  /// `cause` is the message without its remedy.
  Divergence(std::string cause, const std::string& remedy, std::string tensor,
             bool may_be_the_batch)
      : JointFailure(cause + "; " + remedy, std::move(tensor)),
        cause_(std::move(cause)),
        may_be_the_batch_(may_be_the_batch) {}

  const std::string& cause() const { return cause_; }
  /// Whether the fault showed in the loss of the step's own batch, so its state may be sound.
  bool may_be_the_batch() const { return may_be_the_batch_; }

 private:
  std::string cause_;
  bool may_be_the_batch_;
};

/// The earliest step that the run's remaining rollbacks could go back to; nothing if it makes none.
std::optional<int64_t> furthest_return(const Progress& progress, Configuration& configuration);

}  // namespace trainer
