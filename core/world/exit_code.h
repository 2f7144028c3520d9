// The program's exit codes.
#pragma once

#include "world/failure.h"

namespace trainer {

enum class ExitCode {
  done = 0,
  failed = 1,
  /// The command was refused before anything changed.
  refused = 2,
  /// A checkpoint is committed, so run the command again. This is sysexits.h's EX_TEMPFAIL.
  preempted = 75,
};

inline ExitCode exit_code_of(const Failure& failure) {
  return failure.refused ? ExitCode::refused : ExitCode::failed;
}

}  // namespace trainer
