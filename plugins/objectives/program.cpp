#include "program.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <format>
#include <memory>
#include <thread>

#include <c10/util/ScopeExit.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/system/stopwatch.h>

namespace trainer::objectives {
namespace {

/// Unlike a pipe, it lets the program read and write in any order. It has no name.
class Scratch {
 public:
  explicit Scratch(std::string_view text) {
    if (!file_ || std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
        std::fseek(file_.get(), 0, SEEK_SET) != 0) {
      throw Error("cannot be given a temporary file: " + sdk::last_system_error().message());
    }
  }

  int descriptor() const { return fileno(file_.get()); }
  size_t size() const { return lseek(descriptor(), 0, SEEK_CUR); }
  std::string text() const {
    std::string bytes(size(), '\0');
    bytes.resize(std::max<ssize_t>(0, pread(descriptor(), bytes.data(), bytes.size(), 0)));
    return bytes;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
};

/// In a process group of its own it does not get the terminal's Ctrl-C, so the step can end.
pid_t spawn(std::string path, const Scratch& input, const Scratch& output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const std::array<char*, 2> arguments{path.data(), nullptr};
  pid_t pid = 0;
  const int fault =
      posix_spawn(&pid, path.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (fault != 0) {
    throw Error(std::format(
        "cannot be started: {}; a script must begin with a line such as #!/usr/bin/env python3",
        std::generic_category().message(fault)));
  }
  return pid;
}

}  // namespace

std::string run_filter(const std::string& path, std::string_view input, double most_seconds,
                       size_t most_bytes) {
  const Scratch given(input);
  const Scratch output("");
  const pid_t pid = spawn(path, given, output);
  // Until the program is reaped, no other process can get the id of its group.
  const auto reap = c10::make_scope_exit([pid] {
    kill(-pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  });
  siginfo_t end{};
  for (const Stopwatch stopwatch; waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                                  end.si_pid == 0 && output.size() <= most_bytes;) {
    if (stopwatch.seconds() > most_seconds) {
      throw Error(std::format("took more than objective.reward_seconds ({})", most_seconds));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (output.size() > most_bytes) {
    throw Error(
        std::format("wrote more than {} bytes; send other output to standard error", most_bytes));
  }
  if (end.si_code != CLD_EXITED || end.si_status != 0) {
    throw Error(std::format(
        "{} {}", end.si_code == CLD_EXITED ? "ended with the exit code" : "was killed by signal",
        end.si_status));
  }
  return output.text();
}

}  // namespace trainer::objectives
