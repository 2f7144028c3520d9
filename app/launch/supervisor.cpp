#include "launch/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <limits>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "world/stop_signals.h"

namespace trainer {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// Wakes the launcher's main thread with a signal's number or 0. A handler touches nothing else.
std::array<int, 2> wake_pipe{};

void wake_with(int number) {
  const int saved = errno;
  const auto byte = static_cast<unsigned char>(number);
  [[maybe_unused]] const ssize_t written = write(wake_pipe[1], &byte, 1);
  errno = saved;
}

void wake_on(std::vector<int> signals) {
  if (pipe2(wake_pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throw Error("cannot make a pipe: " + sdk::last_system_error().message());
  }
  signals.push_back(SIGCHLD);
  handle_signals(signals, wake_with);
}

}  // namespace

Supervisor::Supervisor(const Launch& job, Address store)
    : job_(job), store_(std::move(store)), passed_signals_(job.stop_signals) {
  if (job.save_signal) {
    passed_signals_.push_back(*job.save_signal);
  }
  wake_on(passed_signals_);
}

void Supervisor::wake() {
  wake_with(0);
}

int Supervisor::sleep(double seconds) {
  constexpr double longest = 3600;
  pollfd readable{.fd = wake_pipe[0], .events = POLLIN};
  poll(&readable, 1, static_cast<int>(std::clamp(seconds, 0.0, longest) * 1000) + 1);
  unsigned char number = 0;
  return read(wake_pipe[0], &number, 1) == 1 && number != SIGCHLD ? number : 0;
}

WorkerRole Supervisor::role_for(int local_rank) const {
  const LauncherRole& role = job_.role;
  return {.rank = (role.node_rank * role.workers) + local_rank,
          .workers = role.nodes * role.workers,
          .local_rank = local_rank,
          .local_workers = role.workers,
          .store = store_,
          .began = began_,
          .configuration_copy = job_.configuration_copy};
}

void Supervisor::start_worker(const WorkerRole& role) {
  const pid_t pid = children_.start(role, job_.arguments, passed_signals_);
  if (first_signal_ != 0) {
    children_.signal(first_signal_, pid);
  }
}

std::vector<Children::Ending> Supervisor::watch() {
  // After the grace period, the launcher only waits for the answer to its failure.
  if (const int number = sleep(grace_left() > 0 ? grace_left() : 1); number != 0) {
    pass_on(number);
  }
  std::vector<Children::Ending> endings = children_.reap();
  if (endings.empty() && grace_left() <= 0) {
    tell_(out_of_grace(first_signal_, job_.grace_seconds.value_or(0)));
  }
  return endings;
}

// The workers enforce the grace period themselves, unless all hang or have yet to start. Once they
// have saved, they may take a little longer to end.
double Supervisor::grace_left() const {
  constexpr double margin_seconds = 60;
  return first_signal_ != 0 && job_.grace_seconds
             ? *job_.grace_seconds + margin_seconds - since_signal_.seconds()
             : never;
}

void Supervisor::pass_on(int number) {
  if (first_signal_ == 0 && number != job_.save_signal) {
    first_signal_ = number;
    since_signal_.restart();
  } else if (number == SIGINT && since_signal_.seconds() >= signal_echo_seconds) {
    kill_workers();
    tell_({.reason = std::format("node rank {} was ended by a second SIGINT, unsaved",
                                 job_.role.node_rank)});
    (void)std::signal(SIGINT, SIG_DFL);
    (void)std::raise(SIGINT);
  }
  children_.signal(number);
}

void Supervisor::end_workers(double patience_seconds) {
  constexpr double margin_seconds = 2;
  children_.signal(SIGCONT);
  await_workers(patience_seconds + margin_seconds);
  kill_workers();
}

void Supervisor::kill_workers() {
  // A worker that hangs in the kernel outlives even SIGKILL.
  constexpr double seconds_to_die = 10;
  children_.signal(SIGKILL);
  await_workers(seconds_to_die);
}

void Supervisor::await_workers(double seconds) {
  const Stopwatch waiting;
  children_.reap();
  while (children_.any_running() && waiting.seconds() < seconds) {
    sleep(seconds - waiting.seconds());
    children_.reap();
  }
}

}  // namespace trainer
