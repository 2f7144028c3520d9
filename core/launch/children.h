#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "launch/exit_code.h"
#include "launch/failure.h"
#include "launch/role.h"

namespace trainer {

/// The worker processes of one launcher. The system kills them when the launcher ends.
class Children {
 public:
  /// Runs this program again, from the main thread. The `held` signals wait until the worker is
  /// ready for them.
  void start(const WorkerRole& role, const std::vector<std::string>& arguments,
             const std::vector<int>& held);

  void signal(int number) const;

  /// Collects those that have ended, and returns a failure if one of them ended badly.
  std::optional<Failure> reap();
  bool any_running() const { return !running_.empty(); }
  /// Of those that ended well.
  ExitCode exit_code() const { return exit_code_; }

 private:
  struct Child {
    pid_t pid;
    int rank;
  };

  std::vector<Child> running_;
  ExitCode exit_code_ = ExitCode::done;
};

}  // namespace trainer
