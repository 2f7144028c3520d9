#include "launch/launcher.h"

#include <unistd.h>

#include <csignal>
#include <format>
#include <future>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "launch/elastic/host.h"
#include "launch/replicator.h"
#include "net/store_server.h"
#include "observe/events.h"
#include "world/stop_signals.h"
#include "world/store_client.h"
#include "world/worker.h"

namespace trainer {
namespace {

Address find_store(const LauncherRole& role, double timeout_seconds) {
  return role.node_rank == 0 ? serve_store(role.rendezvous)
                             : reach_store(role.rendezvous, timeout_seconds).to;
}

class Launcher {
 public:
  Launcher(const Launch& job, Logging& logging)
      : job_(job),
        role_(job.role),
        logging_(logging),
        store_(find_store(role_, job.timeout_seconds)),
        client_(StoreClient::open({.store = store_,
                                   .party = StoreClient::Party::launchers,
                                   .rank = role_.node_rank,
                                   .size = role_.nodes,
                                   .timeout_seconds = job.timeout_seconds})),
        supervisor_(job, store_),
        replicator_(role_, store_, job.create_checkpointer) {}

  [[noreturn]] void run() {
    constexpr double seconds_for_a_backup = 60;
    const ExitCode code = job_.elastic ? run_elastic() : run_together();
    replicator_.finish(seconds_for_a_backup);
    if (!job_.elastic) {
      client_->leave(role_.node_rank == 0);
    }
    exit_now(code, logging_);
  }

 private:
  ExitCode run_elastic() {
    try {
      return elastic::keep_seats_filled(job_, *client_, store_, supervisor_);
    } catch (const std::exception& error) {
      log::error(error.what());
      supervisor_.end_workers(0);
      return ExitCode::failed;
    }
  }

  /// The first failure on any host ends the whole run.
  ExitCode run_together() {
    client_->on_failure([](const Failure& /*failure*/) { Supervisor::wake(); });
    supervisor_.on_failure([this](const Failure& failure) { client_->fail(failure); });
    try {
      if (role_.nodes > 1) {
        meet_hosts();
      }
      const ExitCode code = supervise();
      client_->exchange("the end", "");
      return code;
    } catch (const std::exception& error) {
      const Failure failure = client_->fail({.reason = error.what()});
      supervisor_.end_workers(failure.patience_seconds());
      // The first host speaks for all that share its console, unless it is gone.
      if (!role_.shares_console || role_.node_rank == 0 || !store_answers()) {
        log::error(failure.reason);
      }
      return exit_code_of(failure);
    }
  }

  bool store_answers() {
    return client_->ask(1, [](Store& store) { return store.peek("begun"); }).has_value();
  }

  /// Says what is wrong, or "" if this host matches the first and has its node rank to itself.
  std::string misfit() {
    const auto answer = client_->ask(job_.timeout_seconds, [role = role_,
                                                            mine = role_.shape()](Store& store) {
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
      // A stray command must not end a run that is under way.
      if (client_->ask(job_.timeout_seconds, [](Store& store) { return store.peek("begun"); }) !=
          "") {
        log::error(reason);
        exit_now(ExitCode::refused, logging_);
      }
      throw Error(client_->fail({.reason = reason, .refused = true}).reason);
    }
    client_->exchange("the start", "");
    client_->ask(job_.timeout_seconds,
                 [](Store& store) { return std::to_string(store.add("begun", 1)); });
  }

  /// Joins on another thread, so that a signal is not kept waiting for a late host.
  void meet_hosts() {
    std::packaged_task<void()> task([this] { join(); });
    std::future<void> joined = task.get_future();
    std::thread([task = std::move(task)]() mutable {
      task();
      Supervisor::wake();
    }).detach();
    const Stopwatch waiting;
    bool has_warned = false;
    while (joined.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      if (waiting.seconds() >= silent_wait_seconds && !std::exchange(has_warned, true)) {
        log::warning(
            std::format("waiting for all {} hosts to come to {}", role_.nodes, store_.text()));
      }
      if (const int number = Supervisor::sleep(silent_wait_seconds);
          number != 0 && number != job_.save_signal) {
        throw Error(std::format("node rank {} got {} while the hosts were meeting; nothing ran",
                                role_.node_rank, signal_name(number)));
      }
    }
    joined.get();
  }

  /// Returns once all workers have ended well. Throws at a failure, on any host.
  ExitCode supervise() {
    for (int local_rank = 0; local_rank < role_.workers; ++local_rank) {
      supervisor_.start_worker(supervisor_.role_for(local_rank));
    }
    ExitCode code = ExitCode::done;
    while (supervisor_.any_running()) {
      for (const Children::Ending& ending : supervisor_.watch()) {
        code = ending.code;
        if (code != ExitCode::done && code != ExitCode::preempted) {
          client_->fail(
              {.reason = ending.text + ". Repeat the command to resume from the last checkpoint",
               .rank = ending.rank});
        }
      }
      client_->check();
    }
    return code;
  }

  const Launch& job_;
  const LauncherRole& role_;
  Logging& logging_;
  Address store_;
  std::shared_ptr<StoreClient> client_;
  Supervisor supervisor_;
  Replicator replicator_;
};

}  // namespace

void launch(const Launch& job, Logging& logging) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  logging.show_from("warning");
  allow_many_sockets();
  Launcher(job, logging).run();
}

}  // namespace trainer
