#include "launch/elastic/host.h"

#include <format>
#include <mutex>

#include <trainer/api/log.h>

#include "launch/elastic/registrar.h"
#include "observe/metrics_file.h"
#include "world/elastic/registrar_connection.h"

namespace trainer::elastic {
namespace {

struct Inbox {
  std::mutex mutex;
  std::vector<Notice> notices;

  std::vector<Notice> take() {
    const std::scoped_lock lock(mutex);
    return std::exchange(notices, {});
  }
};

class Host {
 public:
  Host(const Launch& job, StoreClient& launchers, const Address& store, Supervisor& supervisor)
      : job_(job), supervisor_(supervisor), rules_(job.elastic.value()) {
    const LauncherRole& role = job.role;
    const std::string shape =
        std::format("{} --elastic.timeout_seconds={}", role.shape(), rules_.timeout_seconds);
    if (role.node_rank == 0) {
      const Route to_itself{.to = store, .from = store.host};
      registrar_.emplace(Registrar::Setup{to_itself.own_address(role.rendezvous), role.nodes,
                                          role.workers, shape, rules_});
    }
    const auto port = launchers.ask(job.timeout_seconds,
                                    [own = registrar_ ? registrar_->port() : 0](Store& keys) {
                                      if (own != 0) {
                                        keys.set("registrar", std::to_string(own));
                                      }
                                      return keys.get("registrar");
                                    });
    if (!port) {
      throw Error(
          std::format("what listens at {} is not the first launcher of an elastic run; check "
                      "--rendezvous, and give every host the same options",
                      store.text()));
    }
    port_ = std::stoi(*port);
    line_ = RegistrarConnection::open({store.host, port_}, rules_.timeout_seconds,
                                      {.kind = Kind::host, .number = role.node_rank, .text = shape},
                                      [inbox = inbox_](const Notice& notice) {
                                        const std::scoped_lock lock(inbox->mutex);
                                        inbox->notices.push_back(notice);
                                        Supervisor::wake();
                                      });
    supervisor_.on_failure([line = line_](const Failure& failure) {
      line->tell({.kind = Kind::fatal, .text = failure.encode()});
    });
  }

  ExitCode run() {
    while (!end_) {
      for (const Children::Ending& ending : supervisor_.watch()) {
        line_->tell(
            {.kind = Kind::ended, .number = ending.rank, .pid = ending.pid, .text = ending.text});
      }
      for (const Notice& notice : inbox_->take()) {
        if (!end_) {
          follow(notice);
        }
      }
    }
    constexpr double seconds_to_end = 10;
    const std::optional failure =
        end_->text.empty() ? std::nullopt : std::optional(Failure::decode(end_->text));
    supervisor_.end_workers(failure ? failure->patience_seconds() : seconds_to_end);
    if (registrar_) {
      registrar_->await_the_others(seconds_to_end);
    }
    if (failure) {
      report(*failure);
    }
    return ExitCode{end_->number};
  }

 private:
  void follow(const Notice& notice) {
    if (notice.kind == Kind::restart) {
      WorkerRole role = supervisor_.role_for(notice.number % job_.role.workers);
      role.registrar_port = port_;
      role.longest_silence_seconds = rules_.timeout_seconds;
      supervisor_.start_worker(role);
    } else if (notice.kind == Kind::evict) {
      supervisor_.kill_worker(notice.pid);
    } else if (notice.kind == Kind::over) {
      end_ = notice;
    } else if (notice.kind == Kind::bar && ++barred_ == job_.role.workers && !registrar_) {
      end_ = {.number = static_cast<int>(ExitCode::refused),
              .text = Failure{.reason = notice.text}.encode()};
    }
  }

  /// The launcher reports the failure, since there may have been no worker to write it down.
  void report(const Failure& failure) const {
    log::error(failure.reason);
    const std::filesystem::path folder = registrar_ ? registrar_->run_dir() : "";
    if (std::error_code ignored; folder.empty() || !exists(folder / MetricsFile::name, ignored)) {
      return;
    }
    MetricsFile metrics(folder / MetricsFile::name);
    if (const std::vector<Event> last = metrics.last_events();
        last.empty() || last.back().name() != "failed") {
      metrics.observe(Event("failed", registrar_->best_step()).with("reason", failure.reason));
    }
  }

  const Launch& job_;
  Supervisor& supervisor_;
  Rules rules_;
  std::optional<Registrar> registrar_;
  uint16_t port_ = 0;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::shared_ptr<RegistrarConnection> line_;
  int barred_ = 0;
  std::optional<Notice> end_;
};

}  // namespace

ExitCode keep_seats_filled(const Launch& job, StoreClient& launchers, const Address& store,
                           Supervisor& supervisor) {
  return Host(job, launchers, store, supervisor).run();
}

}  // namespace trainer::elastic
