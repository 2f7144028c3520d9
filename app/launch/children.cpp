#include "launch/children.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <format>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "world/stop_signals.h"

namespace trainer {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) {
    pointers.push_back(string.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_for(const WorkerRole& role) {
  std::vector<std::string> own{as_variable(role)};
  if (role.is_elastic()) {
    // Without all three, NCCL's watchdog ends a worker whose peer has failed, or holds up the
    // closing of its group.
    own.insert(own.end(), {"TORCH_NCCL_ASYNC_ERROR_HANDLING=0", "TORCH_NCCL_DUMP_ON_TIMEOUT=0",
                           "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100"});
  }
  std::vector<std::string> environment = own;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string_view entry = *next;
    if (std::ranges::none_of(own, [&](std::string_view mine) {
          return entry.starts_with(mine.substr(0, mine.find('=') + 1));
        })) {
      environment.emplace_back(entry);
    }
  }
  return environment;
}

std::string describe_end(int status) {
  if (WIFEXITED(status)) {
    return std::format("exited with code {}", WEXITSTATUS(status));
  }
  const int number = WTERMSIG(status);
  return std::format("was killed by {}{}", signal_name(number),
                     number == SIGKILL ? ", which is also how the system frees memory" : "");
}

}  // namespace

pid_t Children::start(const WorkerRole& role, const std::vector<std::string>& arguments,
                      const std::vector<int>& held) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<std::string> environment = environment_for(role);
  const std::vector<char*> argv = pointers_to(command);
  const std::vector<char*> envp = pointers_to(environment);

  const sigset_t blocked = signal_set(held);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const pid_t launcher = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    // The launcher may have died before the request took effect.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == launcher) {
      execve(argv.front(), argv.data(), envp.data());
      execve("/proc/self/exe", argv.data(), envp.data());  // A rebuild has replaced that file.
    }
    constexpr int cannot_execute = 126;
    _exit(cannot_execute);
  }
  const std::error_code error = sdk::last_system_error();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid < 0) {
    throw Error(std::format("cannot start the process of rank {}: {}; lower --workers", role.rank,
                            error.message()));
  }
  running_.push_back({pid, role.rank});
  return pid;
}

void Children::signal(int number, std::optional<pid_t> pid) const {
  for (const Child& child : running_) {
    if (pid.value_or(child.pid) == child.pid) {
      kill(child.pid, number);
    }
  }
}

std::vector<Children::Ending> Children::reap() {
  std::vector<Ending> endings;
  std::erase_if(running_, [&](const Child& child) {
    int status = 0;
    if (waitpid(child.pid, &status, WNOHANG) == 0) {
      return false;
    }
    endings.push_back({child.rank, child.pid,
                       WIFEXITED(status) ? ExitCode{WEXITSTATUS(status)} : ExitCode::failed,
                       std::format("rank {} (process {} on {}) {}", child.rank, child.pid,
                                   host_name(), describe_end(status))});
    return true;
  });
  return endings;
}

}  // namespace trainer
