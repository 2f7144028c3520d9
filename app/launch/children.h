// The worker processes of one launcher. The system kills them when the launcher ends.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "launch/process_role.h"
#include "world/exit_code.h"

namespace trainer {

class Children {
 public:
  struct Ending {
    int rank = 0;
    pid_t pid = 0;
    ExitCode code = ExitCode::failed;
    /// A description such as "rank 1 (process 77 on node3) was killed by SIGSEGV".
    std::string text;
  };

  /// Runs this program again, from the main thread. The `held` signals wait until the worker is
  /// ready for them.
  pid_t start(const WorkerRole& role, const std::vector<std::string>& arguments,
              const std::vector<int>& held);

  /// Signals the worker `pid` if it is still running, or all workers if there is no `pid`.
  void signal(int number, std::optional<pid_t> pid = std::nullopt) const;

  /// Collects the workers that have ended.
  std::vector<Ending> reap();
  bool any_running() const { return !running_.empty(); }

 private:
  struct Child {
    pid_t pid;
    int rank;
  };

  std::vector<Child> running_;
};

}  // namespace trainer
