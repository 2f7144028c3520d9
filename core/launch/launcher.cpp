#include "launch/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <format>
#include <future>
#include <limits>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "launch/children.h"
#include "launch/link.h"
#include "launch/stop_signals.h"
#include "launch/worker.h"
#include "observe/events.h"

namespace trainer {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// Wakes the launcher's main thread, with a signal's number or with 0. All that a handler reaches.
std::array<int, 2> wake_pipe{};

void wake(int number) {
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
  struct sigaction action{};
  action.sa_handler = wake;
  action.sa_flags = SA_RESTART;
  for (const int number : signals) {
    sigaction(number, &action, nullptr);
  }
  const sigset_t set = signal_set(signals);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

/// Returns the signal to pass on that ended the sleep, or 0 for anything else.
int sleep_until_woken(double seconds) {
  constexpr double longest = 3600;
  pollfd readable{.fd = wake_pipe[0], .events = POLLIN};
  poll(&readable, 1, static_cast<int>(std::clamp(seconds, 0.0, longest) * 1000) + 1);
  unsigned char number = 0;
  return read(wake_pipe[0], &number, 1) == 1 && number != SIGCHLD ? number : 0;
}

Address find_store(const LauncherRole& role, double timeout_seconds) {
  if (role.node_rank != 0) {
    return reach(role.rendezvous, timeout_seconds).to;
  }
  const Listener listener = listen_at(role.rendezvous, role.nodes > 1);
  serve_store(listener);
  return listener.address;
}

class Launcher {
 public:
  Launcher(const Launch& job, Logging& logging)
      : job_(job),
        role_(job.role),
        logging_(logging),
        store_(find_store(role_, job.timeout_seconds)),
        link_(Link::open({.store = store_,
                          .party = Link::Party::launchers,
                          .rank = role_.node_rank,
                          .size = role_.nodes,
                          .timeout_seconds = job.timeout_seconds})) {}

  [[noreturn]] void run() {
    wake_on(passed_signals());
    link_->on_failure([](const Failure& /*failure*/) { wake(0); });
    std::optional<Failure> failure;
    try {
      if (role_.nodes > 1) {
        meet_hosts();
      }
      start_workers();
      supervise();
      link_->exchange("the end", "");
    } catch (const std::exception& error) {
      failure = link_->fail({.reason = error.what()});
      end_workers(*failure);
      // The first host speaks for all that share its console, unless it is gone.
      if (!role_.shares_console || role_.node_rank == 0 || !store_answers()) {
        log::error(failure->reason);
      }
    }
    link_->leave(role_.node_rank == 0);
    exit_now(failure ? exit_code_of(*failure) : children_.exit_code(), logging_);
  }

 private:
  std::vector<int> passed_signals() const {
    std::vector<int> numbers = job_.stop_signals;
    if (job_.save_signal) {
      numbers.push_back(*job_.save_signal);
    }
    return numbers;
  }

  bool store_answers() {
    return link_->ask(1, [](Store& store) { return store.peek("begun"); }).has_value();
  }

  std::string shape() const {
    return std::format("--nodes={} --workers={}", role_.nodes, role_.workers);
  }

  /// Empty if this host fits in with the first, and has its node rank to itself.
  std::string misfit() {
    const auto answer = link_->ask(job_.timeout_seconds, [role = role_,
                                                          mine = shape()](Store& store) {
      if (role.node_rank == 0) {
        store.set("shape", mine);
      }
      if (const std::string first = store.get("shape"); first != mine) {
        return std::format(
            "node rank {} ({}) was started with {}, and node rank 0 with {}; give every host the "
            "same",
            role.node_rank, host_name(), mine, first);
      }
      const std::string me = std::format("process {} on {}", getpid(), host_name());
      const std::string key = std::format("node rank/{}", role.node_rank);
      // Two containers may share both a name and a process id.
      if (store.add(key + "/claims", 1) == 1) {
        store.set(key, me);
        return std::string();
      }
      return std::format("both {} and {} have --node-rank={}; give each host its own, from 0 to {}",
                         store.get(key), me, role.node_rank, role.nodes - 1);
    });
    if (!answer) {
      throw Error(
          std::format("what listens at {} is not the launcher of node rank 0, or has ended; "
                      "check --rendezvous",
                      store_.text()));
    }
    return *answer;
  }

  void join() {
    if (const std::string reason = misfit(); !reason.empty()) {
      // A stray command is not to end a run that is under way.
      if (link_->ask(job_.timeout_seconds, [](Store& store) { return store.peek("begun"); }) !=
          "") {
        log::error(reason);
        exit_now(ExitCode::refused, logging_);
      }
      throw Error(link_->fail({.reason = reason, .refused = true}).reason);
    }
    link_->exchange("the start", "");
    link_->ask(job_.timeout_seconds,
               [](Store& store) { return std::to_string(store.add("begun", 1)); });
  }

  /// On another thread, so that a signal is not kept waiting for a late host.
  void meet_hosts() {
    std::packaged_task<void()> task([this] { join(); });
    std::future<void> joined = task.get_future();
    std::thread([task = std::move(task)]() mutable {
      task();
      wake(0);
    }).detach();
    const Stopwatch waiting;
    bool has_warned = false;
    while (joined.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      if (waiting.seconds() >= silent_wait_seconds && !std::exchange(has_warned, true)) {
        log::warning(
            std::format("waiting for all {} hosts to come to {}", role_.nodes, store_.text()));
      }
      if (const int number = sleep_until_woken(silent_wait_seconds);
          number != 0 && number != job_.save_signal) {
        throw Error(std::format("node rank {} got {} while the hosts were meeting; nothing ran",
                                role_.node_rank, signal_name(number)));
      }
    }
    joined.get();
  }

  void start_workers() {
    for (int local_rank = 0; local_rank < role_.workers; ++local_rank) {
      children_.start({.rank = (role_.node_rank * role_.workers) + local_rank,
                       .workers = role_.nodes * role_.workers,
                       .local_rank = local_rank,
                       .local_workers = role_.workers,
                       .store = store_},
                      job_.arguments, passed_signals());
    }
  }

  /// Returns once all workers have ended well. Throws at a failure, on any host.
  void supervise() {
    while (children_.any_running()) {
      if (const int number = sleep_until_woken(grace_left()); number != 0) {
        pass_on(number);
      }
      if (const std::optional<Failure> failure = children_.reap()) {
        link_->fail(*failure);
      } else if (grace_left() <= 0) {
        link_->fail(out_of_grace(first_signal_, job_.grace_seconds.value_or(0)));
      }
      link_->check();
    }
  }

  /// The workers keep the grace themselves, unless all hang or have yet to start. Once they have
  /// saved, they may take a little longer to end.
  double grace_left() const {
    constexpr double margin_seconds = 60;
    return first_signal_ != 0 && job_.grace_seconds
               ? *job_.grace_seconds + margin_seconds - since_signal_.seconds()
               : never;
  }

  void pass_on(int number) {
    if (first_signal_ == 0 && number != job_.save_signal) {
      first_signal_ = number;
      since_signal_.restart();
    } else if (number == SIGINT && since_signal_.seconds() >= signal_echo_seconds) {
      kill_workers();
      link_->fail({.reason = std::format("node rank {} was ended by a second SIGINT, unsaved",
                                         role_.node_rank)});
      (void)std::signal(SIGINT, SIG_DFL);
      (void)std::raise(SIGINT);
    }
    children_.signal(number);
  }

  /// They have heard of the failure too, and end by themselves if they can.
  void end_workers(const Failure& failure) {
    constexpr double margin_seconds = 2;
    children_.signal(SIGCONT);
    await_workers(failure.patience_seconds() + margin_seconds);
    kill_workers();
  }

  void kill_workers() {
    // One that hangs in the kernel outlives even this.
    constexpr double seconds_to_die = 10;
    children_.signal(SIGKILL);
    await_workers(seconds_to_die);
  }

  void await_workers(double seconds) {
    const Stopwatch waiting;
    children_.reap();
    while (children_.any_running() && waiting.seconds() < seconds) {
      sleep_until_woken(seconds - waiting.seconds());
      children_.reap();
    }
  }

  const Launch& job_;
  const LauncherRole& role_;
  Logging& logging_;
  Address store_;
  std::shared_ptr<Link> link_;
  Children children_;
  int first_signal_ = 0;
  Stopwatch since_signal_;
};

}  // namespace

void launch(const Launch& job, Logging& logging) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  logging.show_from("warning");
  allow_many_sockets();
  Launcher(job, logging).run();
}

}  // namespace trainer
