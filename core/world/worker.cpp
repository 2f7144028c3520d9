#include "world/worker.h"

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <trainer/api/log.h>

#include "world/distributed_world.h"
#include "world/elastic/seat.h"
#include "world/relay.h"

namespace trainer {
namespace {

void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace

struct Worker::Fields {
  WorkerRole role;
  double timeout_seconds;
  Logging* logging;
  // Both are absent for a worker that is alone. In an elastic run they change, so only the main
  // thread uses them.
  std::unique_ptr<DistributedWorld> world;
  std::optional<Relay> relay;

  std::optional<elastic::Seat> seat;
  elastic::Formation formation;
  bool had_state = false;

  std::mutex failure_mutex;
  std::optional<Failure> failure;
  bool finished = false;
  std::mutex last_words_mutex;
  std::function<void(const Failure&)> last_words;
  std::once_flag reported;

  /// Once all have finished, the store may go without that being a failure.
  std::optional<Failure> first_failure() {
    const std::scoped_lock lock(failure_mutex);
    return failure || finished || seat || !world ? failure : world->client()->failure();
  }

  /// The user should read the cause once: from the launcher, or from rank 0, or if that is gone
  /// from the next worker on each host.
  void report(const Failure& first) {
    std::call_once(reported, [&] {
      if (seat) {
        logging->record_error(first.reason);
        return;
      }
      if (!world) {
        log::error(first.reason);
        return;
      }
      relay->flush();
      StoreClient& client = *world->client();
      if (role.store_owner == WorkerRole::StoreOwner::launcher) {
        logging->record_error(first.reason);
      } else if (role.rank == 0) {
        log::error(first.reason);
        logging->show_from("warning");
        client.ask(1, [](Store& store) { return std::to_string(store.add("reported", 1)); });
      } else if (!client.ask(first.patience_seconds() + 1,
                             [](Store& store) { return store.get("reported"); }) &&
                 (role.rank == 1 || role.local_rank == 0)) {
        logging->divert(nullptr);
        log::error(first.reason);
      }
    });
  }
};

Worker::Worker(const WorkerRole& role, double timeout_seconds, Logging& logging)
    : fields_(std::make_unique<Fields>(role, timeout_seconds, &logging)) {
  if (role.workers == 1 && !role.has_launcher()) {
    return;
  }
  (void)std::signal(SIGPIPE, SIG_IGN);
  const auto end_in_time = [this](const Failure& failure) {
    std::thread([this, failure] {
      sleep_for(failure.patience_seconds());
      if (fields_->seat || fields_->first_failure()) {
        abandon(failure);
      }
    }).detach();
  };
  if (role.is_elastic()) {
    if (role.rank != 0) {
      logging.divert([](log::Level, std::string_view) {});
    }
    fields_->seat.emplace(role, end_in_time);
    return;
  }
  fields_->world = std::make_unique<DistributedWorld>(role, timeout_seconds);
  fields_->relay.emplace(fields_->world->client(), role.rank, role.rank == 0, logging);
  fields_->world->client()->on_failure(end_in_time);
}

Worker::~Worker() = default;

const WorkerRole& Worker::role() const {
  return fields_->role;
}

World& Worker::world() const {
  return fields_->world ? *fields_->world : solo_world();
}

elastic::Formation Worker::join(int replica_size, bool has_state,
                                const std::function<bool()>& is_to_stop) {
  elastic::Seat& seat = fields_->seat.value();
  const std::optional<Failure> broken =
      fields_->world ? fields_->world->client()->failure() : std::nullopt;
  fields_->relay.reset();
  fields_->world.reset();
  const std::optional<elastic::Formation> formation =
      seat.await_formation({.kind = elastic::Notice::Kind::ready,
                            .number = replica_size,
                            .has_state = has_state,
                            .text = broken ? broken->reason : ""},
                           is_to_stop);
  if (!formation) {
    exit_now(end(ExitCode::done), *fields_->logging);
  }
  fields_->formation = *formation;
  fields_->had_state = has_state;
  fields_->world = std::make_unique<DistributedWorld>(role(), fields_->timeout_seconds, *formation);
  const std::shared_ptr<StoreClient>& client = fields_->world->client();
  fields_->relay.emplace(client, role().rank, leads(), *fields_->logging);
  client->on_failure([&seat](const Failure& failure) {
    if (!failure.is_passing) {
      seat.registrar().tell({.kind = elastic::Notice::Kind::fatal, .text = failure.encode()});
    }
  });
  seat.attach(client);
  return *formation;
}

void Worker::note_running(const std::filesystem::path& run_dir) {
  fields_->formation.has_begun = true;
  if (fields_->seat && leads()) {
    fields_->seat->registrar().tell({.kind = elastic::Notice::Kind::running, .text = run_dir});
  }
}

void Worker::note_step(int64_t step) {
  if (fields_->seat) {
    fields_->seat->registrar().set_step(step);
  }
}

bool Worker::others_wait_to_join() const {
  return fields_->seat && fields_->seat->others_wait();
}

const std::string& Worker::final_failure() const {
  return fields_->formation.final_failure;
}

bool Worker::must_regroup() const {
  const std::optional<Failure> failure =
      fields_->world ? fields_->world->client()->failure() : std::nullopt;
  return failure && failure->is_passing;
}

bool Worker::survives(const std::string& reason, bool is_refusal) {
  const elastic::Formation& formation = fields_->formation;
  if (!fields_->seat || !fields_->world || fields_->world->client()->failure() ||
      !formation.has_begun) {
    return must_regroup();
  }
  Failure own = own_failure(reason);
  if (is_refusal && fields_->had_state) {
    // The run has trained with these options and files, so the cause may pass or be a newcomer's.
    own.is_passing = true;
    return fields_->world->client()->fail(own).is_passing;
  }
  if (is_refusal && !formation.has_state) {
    return false;
  }
  fields_->seat->registrar().tell(
      {.kind = is_refusal ? elastic::Notice::Kind::unfit : elastic::Notice::Kind::failing,
       .text = own.reason});
  exit_now(ExitCode::failed, *fields_->logging);
}

bool Worker::conclude(ExitCode code) {
  if (!fields_->seat || code == ExitCode::failed) {
    return true;
  }
  if (leads()) {
    hear_others();
    fields_->seat->registrar().tell(
        {.kind = elastic::Notice::Kind::finished, .number = static_cast<int>(code)});
  }
  fields_->seat->await_end(fields_->timeout_seconds, true);
  return fields_->seat->end().has_value();
}

Failure Worker::own_failure(const std::string& reason, bool refused) const {
  // The workers of one host refuse alike, so it is chance which of them comes first.
  const bool one_host = role().local_workers == role().workers;
  const bool marks = role().workers > 1 && !(refused && one_host) && !reason.starts_with("rank ");
  return {.reason = marks ? std::format("rank {}: {}", role().rank, reason) : reason,
          .rank = role().rank,
          .refused = refused};
}

Failure Worker::fail(const Failure& failure) {
  Failure first = failure;
  if (std::optional<elastic::Seat>& seat = fields_->seat) {
    constexpr double seconds_to_answer = 2;
    seat->registrar().tell({.kind = elastic::Notice::Kind::fatal, .text = failure.encode()});
    seat->await_end(seconds_to_answer, false);
    if (const std::optional<elastic::Notice> over = seat->end(); over && !over->text.empty()) {
      first = Failure::decode(over->text);
    }
  } else if (fields_->world) {
    first = fields_->world->client()->fail(failure);
  }
  const std::scoped_lock lock(fields_->failure_mutex);
  if (!fields_->failure) {
    fields_->failure = first;
  }
  return *fields_->failure;
}

void Worker::abandon(const Failure& failure) {
  const Failure first = fail(failure);
  // The disk or the console may be the very thing that hangs.
  std::thread([code = exit_code_of(first)] {
    constexpr double seconds_to_report = 5;
    sleep_for(seconds_to_report);
    std::_Exit(static_cast<int>(code));
  }).detach();

  fields_->report(first);
  const std::scoped_lock lock(fields_->last_words_mutex);
  if (fields_->last_words) {
    fields_->last_words(first);
  }
  exit_now(exit_code_of(first), *fields_->logging);
}

void Worker::set_last_words(std::function<void(const Failure&)> last_words) {
  const std::scoped_lock lock(fields_->last_words_mutex);
  fields_->last_words = std::move(last_words);
}

void Worker::hear_others() {
  if (fields_->relay) {
    fields_->relay->flush();
  }
}

void Worker::finish() {
  if (fields_->world && !fields_->seat) {
    fields_->world->finish();
    const std::scoped_lock lock(fields_->failure_mutex);
    fields_->finished = true;
  }
}

ExitCode Worker::end(ExitCode code) {
  if (const std::optional<Failure> first = fields_->first_failure()) {
    fields_->report(*first);
    code = exit_code_of(*first);
  }
  if (fields_->seat) {
    const std::optional<elastic::Notice> over = fields_->seat->end();
    exit_now(over ? ExitCode{over->number} : code, *fields_->logging);
  }
  if (fields_->world) {
    hear_others();
    fields_->world->leave();
    exit_now(code, *fields_->logging);
  }
  return code;
}

void exit_now(ExitCode code, Logging& logging) {
  logging.close();
  (void)std::fflush(nullptr);
  std::_Exit(static_cast<int>(code));
}

}  // namespace trainer
