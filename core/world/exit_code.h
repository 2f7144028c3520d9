#pragma once

#include "world/failure.h"

namespace trainer {

enum class ExitCode {
  done = 0,
  failed = 1,
  /// Before anything changed.
  refused = 2,
  /// With a checkpoint committed: run it again. This is sysexits.h's EX_TEMPFAIL.
  preempted = 75,
};

inline ExitCode exit_code_of(const Failure& failure) {
  return failure.refused ? ExitCode::refused : ExitCode::failed;
}

}  // namespace trainer
