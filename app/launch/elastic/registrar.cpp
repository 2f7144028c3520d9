#include "launch/elastic/registrar.h"

#include <poll.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <format>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "net/connection.h"
#include "observe/events.h"
#include "world/exit_code.h"

namespace trainer::elastic {
namespace {

/// A notice is small, so a peer that cannot take one is gone.
constexpr double seconds_to_send = 0.1;

struct Caller {
  Connection connection;
  /// The caller's first notice.
  std::optional<Notice> greeting;
  double silent_seconds = 0;
  bool is_dropped = false;

  bool is(Kind kind, int number) const {
    return !is_dropped && greeting && greeting->kind == kind && greeting->number == number;
  }
  void tell(const Notice& notice) const { connection.send(notice.encode(), seconds_to_send); }
};

Notice end_with(const Failure& failure) {
  return {.kind = Kind::over,
          .number = static_cast<int>(exit_code_of(failure)),
          .text = failure.encode()};
}

}  // namespace

class Registrar::Desk {
 public:
  explicit Desk(const Setup& setup)
      : listener(listen_at(setup.address)),
        membership(setup.nodes * setup.workers_on_a_host, setup.rules),
        setup_(setup) {}

  [[noreturn]] void serve() {
    const double period = seconds_between_beats(setup_.rules.timeout_seconds);
    Stopwatch since_beat;
    Stopwatch since_round;
    while (true) {
      std::vector<pollfd> sockets{{.fd = listener.descriptor, .events = POLLIN}};
      for (const Caller& caller : callers) {
        sockets.push_back({.fd = caller.connection.descriptor(), .events = POLLIN});
      }
      poll(sockets.data(), sockets.size(),
           static_cast<int>(std::ceil(1000 * std::max(0.0, period - since_beat.seconds()))));

      const std::scoped_lock lock(mutex);
      // Time in which this process did not run, as when the whole job is paused, counts against
      // nobody.
      const double passed = std::min(since_round.lap(), 2 * period);
      membership.pass(passed);
      auto socket = sockets.begin();
      for (Caller& caller : callers) {
        caller.silent_seconds += passed;
        attend_to(caller, (++socket)->revents != 0);
      }
      if (auto connection =
              sockets.front().revents != 0 ? Connection::accept(listener) : std::nullopt) {
        callers.push_back({*std::move(connection)});
      }
      // This follows all callers, so that a worker's last words precede its launcher's report.
      for (const Notice& ended : std::exchange(endings_, {})) {
        replace(ended);
      }
      carry_out_orders();
      fill_vacancies(passed);
      if (since_beat.seconds() >= period) {
        since_beat.restart();
        tell_all({});
      }
      callers.remove_if([](const Caller& caller) { return caller.is_dropped; });
      changed.notify_all();
    }
  }

  const Listener listener;
  std::mutex mutex;
  std::condition_variable changed;
  /// Only the serving thread changes the members below.
  std::list<Caller> callers;
  Membership membership;
  std::filesystem::path run_dir;

 private:
  void attend_to(Caller& caller, bool has_called) {
    try {
      for (std::optional<std::string> bytes;
           has_called && !caller.is_dropped && (bytes = caller.connection.receive(0));) {
        caller.silent_seconds = 0;
        const Notice notice = Notice::decode(*bytes);
        caller.greeting ? hear(*caller.greeting, notice) : greet(caller, notice);
      }
    } catch (const Damage&) {
      drop(caller, "sent something unreadable", false);
    }
    if (!caller.connection.is_open()) {
      drop(caller, "was lost", false);
    } else if (caller.silent_seconds > setup_.rules.timeout_seconds) {
      drop(caller,
           std::format("was silent for elastic.timeout_seconds ({} s)",
                       setup_.rules.timeout_seconds),
           true);
    }
  }

  /// A worker that has only paused would come back with its locks, so it is killed.
  void drop(Caller& caller, std::string_view fate, bool is_certain) {
    if (std::exchange(caller.is_dropped, true) || !caller.greeting ||
        caller.greeting->kind != Kind::worker) {
      return;
    }
    const int seat = caller.greeting->number;
    const int pid = caller.greeting->pid;
    membership.lose(seat, pid, std::format("rank {} (process {}) {}", seat, pid, fate), is_certain);
    if (!end_) {
      tell_host_of(seat, {.kind = Kind::evict, .pid = pid});
    }
  }

  std::string misfit_of(const Notice& host) const {
    if (host.text != setup_.shape) {
      return std::format(
          "node rank {} was started with {}, and node rank 0 with {}; give every host the same",
          host.number, host.text, setup_.shape);
    }
    if (std::ranges::any_of(
            callers, [&](const Caller& other) { return other.is(Kind::host, host.number); })) {
      return std::format(
          "another host has --node-rank={} already; give each host its own, from 0 to {}",
          host.number, setup_.nodes - 1);
    }
    return "";
  }

  void greet(Caller& caller, const Notice& notice) {
    if (const std::string misfit = notice.kind == Kind::host ? misfit_of(notice) : "";
        !misfit.empty()) {
      caller.tell(end_with({.reason = misfit, .refused = true}));
      return;
    }
    if (notice.kind != Kind::host && notice.kind != Kind::worker) {
      return;
    }
    for (Caller& other : callers) {
      other.is_dropped = other.is_dropped || other.is(notice.kind, notice.number);
    }
    caller.greeting = notice;
    if (end_) {
      caller.tell(*end_);
    } else if (notice.kind == Kind::worker) {
      greeted_.emplace(notice.number, notice.pid);
      membership.arrive(notice.number, notice.pid);
    } else {
      for (int local_rank = 0; local_rank < setup_.workers_on_a_host; ++local_rank) {
        vacancies_[(notice.number * setup_.workers_on_a_host) + local_rank] = 0;
      }
    }
  }

  void hear(const Notice& greeting, const Notice& notice) {
    if (notice.kind == Kind::fatal) {
      hear_failure(greeting, Failure::decode(notice.text));
    } else if (notice.kind == Kind::finished) {
      end({.kind = Kind::over, .number = notice.number});
    } else if (notice.kind == Kind::ended) {
      endings_.push_back(notice);
    } else if (greeting.kind == Kind::worker) {
      hear_worker(greeting.number, greeting.pid, notice);
    }
  }

  /// A newcomer's mistake must not end a run that is under way.
  void hear_failure(const Notice& greeting, const Failure& failure) {
    if (greeting.kind == Kind::worker && membership.has_begun() &&
        !membership.has_taken_in(greeting.number)) {
      hear_worker(greeting.number, greeting.pid,
                  {.kind = failure.refused ? Kind::unfit : Kind::failing, .text = failure.reason});
    } else {
      fail(failure);
    }
  }

  void hear_worker(int seat, int pid, const Notice& notice) {
    membership.hear(seat, notice);
    if (notice.kind == Kind::running && run_dir.empty()) {
      run_dir = notice.text;
    } else if (notice.kind == Kind::failing || notice.kind == Kind::unfit) {
      membership.lose(seat, pid, notice.text, true);
      if (notice.kind == Kind::unfit) {
        barred_[{seat, pid}] = notice.text;
      }
    }
  }

  void replace(const Notice& ended) {
    // A worker that died before greeting is a failure too, or it would be restarted without end.
    if (greeted_.erase({ended.number, ended.pid}) == 0) {
      membership.arrive(ended.number, ended.pid);
    }
    membership.lose(ended.number, ended.pid, ended.text, true);
    carry_out_orders();
    if (const auto reason = barred_.extract({ended.number, ended.pid})) {
      tell_host_of(ended.number,
                   {.kind = Kind::bar, .number = ended.number, .text = reason.mapped()});
    } else if (!end_) {
      vacancies_[ended.number] = pause_after(ended);
    }
  }

  /// Returns the seconds before a restart, which double while a seat's workers end before joining.
  double pause_after(const Notice& ended) {
    constexpr int tolerated = 3;
    const int in_a_row = ++endings_in_a_row_[ended.number];
    if (in_a_row <= tolerated || !membership.has_begun()) {
      return 0;
    }
    const double pause =
        std::min(std::exp2(in_a_row - tolerated - 1), setup_.rules.timeout_seconds);
    log::warning(
        std::format("{} before it could join; the next starts in {} s", ended.text, pause));
    return pause;
  }

  void fill_vacancies(double passed) {
    for (auto& [seat, seconds] : vacancies_) {
      seconds -= passed;
      if (seconds <= 0 && !end_) {
        tell_host_of(seat, {.kind = Kind::restart, .number = seat});
      }
    }
    std::erase_if(vacancies_, [](const auto& vacancy) { return vacancy.second <= 0; });
  }

  void carry_out_orders() {
    if (!membership.failure().empty()) {
      fail({.reason = membership.failure()});
    }
    for (const auto& [seat, notice] : membership.take_orders()) {
      if (notice.kind == Kind::form) {
        endings_in_a_row_.erase(seat);
      }
      if (!end_) {
        notice.kind == Kind::evict ? tell_host_of(seat, notice) : tell(Kind::worker, seat, notice);
      }
    }
  }

  void fail(Failure failure) {
    failure.refused = failure.refused && !membership.has_begun();
    end(end_with(failure));
  }

  void end(const Notice& notice) {
    if (!end_) {
      end_ = notice;
      tell_all(notice);
    }
  }

  void tell(Kind kind, int number, const Notice& notice) const {
    for (const Caller& caller : callers) {
      if (caller.is(kind, number)) {
        caller.tell(notice);
      }
    }
  }

  void tell_host_of(int seat, const Notice& notice) const {
    tell(Kind::host, seat / setup_.workers_on_a_host, notice);
  }

  void tell_all(const Notice& notice) const {
    for (const Caller& caller : callers) {
      if (caller.greeting) {
        caller.tell(notice);
      }
    }
  }

  Setup setup_;
  // These two are keyed by seat and pid.
  std::set<std::pair<int, int>> greeted_;
  std::map<std::pair<int, int>, std::string> barred_;
  std::vector<Notice> endings_;
  // These two are keyed by seat.
  std::map<int, int> endings_in_a_row_;
  /// The seconds until each empty seat gets a worker.
  std::map<int, double> vacancies_;
  std::optional<Notice> end_;
};

Registrar::Registrar(const Setup& setup) : desk_(std::make_shared<Desk>(setup)) {
  std::thread([desk = desk_] { desk->serve(); }).detach();
}

uint16_t Registrar::port() const {
  return desk_->listener.address.port;
}

void Registrar::await_the_others(double seconds) const {
  std::unique_lock lock(desk_->mutex);
  desk_->changed.wait_for(lock, std::chrono::duration<double>(seconds), [&] {
    return std::ranges::count_if(desk_->callers, [](const Caller& caller) {
             return caller.connection.is_trusted();
           }) <= 1;
  });
}

std::filesystem::path Registrar::run_dir() const {
  const std::scoped_lock lock(desk_->mutex);
  return desk_->run_dir;
}

int64_t Registrar::best_step() const {
  const std::scoped_lock lock(desk_->mutex);
  return desk_->membership.best_step();
}

}  // namespace trainer::elastic
