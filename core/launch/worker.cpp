#include "launch/worker.h"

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

#include "launch/linked_world.h"
#include "launch/relay.h"

namespace trainer {
namespace {

void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace

struct Worker::Fields {
  WorkerRole role;
  Logging* logging;
  // Both are absent for a worker that is alone.
  std::optional<LinkedWorld> world;
  std::optional<Relay> relay;

  std::mutex failure_mutex;
  std::optional<Failure> failure;
  bool finished = false;
  std::mutex last_words_mutex;
  std::function<void(const Failure&)> last_words;
  std::once_flag reported;

  /// Once all have finished, the store may go without that being a failure.
  std::optional<Failure> first_failure() {
    const std::scoped_lock lock(failure_mutex);
    return failure || finished || !world ? failure : world->link()->failure();
  }

  /// The user is to read the cause once: from the launcher, or from rank 0, or if that is gone
  /// from the next worker on each host.
  void report(const Failure& first) {
    std::call_once(reported, [&] {
      if (!world) {
        log::error(first.reason);
        return;
      }
      relay->flush();
      Link& link = *world->link();
      if (role.store_owner == WorkerRole::StoreOwner::launcher) {
        logging->record_error(first.reason);
      } else if (role.rank == 0) {
        log::error(first.reason);
        logging->show_from("warning");
        link.ask(1, [](Store& store) { return std::to_string(store.add("reported", 1)); });
      } else if (!link.ask(first.patience_seconds() + 1,
                           [](Store& store) { return store.get("reported"); }) &&
                 (role.rank == 1 || role.local_rank == 0)) {
        logging->divert(nullptr);
        log::error(first.reason);
      }
    });
  }
};

Worker::Worker(const WorkerRole& role, double timeout_seconds, Logging& logging)
    : fields_(std::make_unique<Fields>(role, &logging)) {
  if (role.workers == 1) {
    return;
  }
  (void)std::signal(SIGPIPE, SIG_IGN);
  const std::shared_ptr<Link>& link = fields_->world.emplace(role, timeout_seconds).link();
  fields_->relay.emplace(link, role.rank, logging);
  link->on_failure([this](const Failure& failure) {
    std::thread([this, failure] {
      sleep_for(failure.patience_seconds());
      if (fields_->first_failure()) {
        abandon(failure);
      }
    }).detach();
  });
}

Worker::~Worker() = default;

World& Worker::world() const {
  return fields_->world ? *fields_->world : solo_world();
}

bool Worker::has_launcher() const {
  return fields_->world && fields_->role.store_owner == WorkerRole::StoreOwner::launcher;
}

Failure Worker::own_failure(const std::string& reason, bool refused) const {
  const int rank = world().rank();
  // The workers of one host refuse alike, so it is chance which of them comes first.
  const bool one_host = world().local_workers() == world().workers();
  const bool marks = fields_->world && !(refused && one_host) && !reason.starts_with("rank ");
  return {.reason = marks ? std::format("rank {}: {}", rank, reason) : reason,
          .rank = rank,
          .refused = refused};
}

Failure Worker::fail(const Failure& failure) {
  const Failure first = fields_->world ? fields_->world->link()->fail(failure) : failure;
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
  if (fields_->world) {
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
