#include "world/worker.h"

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <thread>
#include <utility>

#include <trainer/api/log.h>

namespace trainer {
namespace {

void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace

// Once all have finished, the store may go without that being a failure.
std::optional<Failure> Worker::first_failure() {
  const std::scoped_lock lock(failure_mutex_);
  return failure_ || finished_ || seat_ || !world_ ? failure_ : world_->client()->failure();
}

// The user should read the cause once: from the launcher, or from rank 0, or if that is gone
// from the next worker on each host.
void Worker::report(const Failure& first) {
  std::call_once(reported_, [&] {
    if (seat_) {
      logging_->record_error(first.reason);
      return;
    }
    if (!world_) {
      log::error(first.reason);
      return;
    }
    relay_->flush();
    StoreClient& client = *world_->client();
    if (role_.store_owner == WorkerRole::StoreOwner::launcher) {
      logging_->record_error(first.reason);
    } else if (role_.rank == 0) {
      log::error(first.reason);
      logging_->show_from("warning");
      client.ask(1, [](Store& store) { return std::to_string(store.add("reported", 1)); });
    } else if (!client.ask(first.patience_seconds() + 1,
                           [](Store& store) { return store.get("reported"); }) &&
               (role_.rank == 1 || role_.local_rank == 0)) {
      logging_->divert(nullptr);
      log::error(first.reason);
    }
  });
}

Worker::Worker(const WorkerRole& role, double timeout_seconds, Logging& logging)
    : role_(role), timeout_seconds_(timeout_seconds), logging_(&logging) {
  if (role.workers == 1 && !role.has_launcher()) {
    return;
  }
  (void)std::signal(SIGPIPE, SIG_IGN);
  const auto end_in_time = [this](const Failure& failure) {
    std::thread([this, failure] {
      sleep_for(failure.patience_seconds());
      if (seat_ || first_failure()) {
        abandon(failure);
      }
    }).detach();
  };
  if (role.is_elastic()) {
    if (role.rank != 0) {
      logging.divert([](log::Level, std::string_view) {});
    }
    seat_.emplace(role, end_in_time);
    return;
  }
  world_ = std::make_unique<DistributedWorld>(role, timeout_seconds);
  relay_.emplace(world_->client(), role.rank, role.rank == 0, logging);
  world_->client()->on_failure(end_in_time);
}

elastic::Formation Worker::join(int replica_size, bool has_state,
                                const std::function<bool()>& is_to_stop) {
  elastic::Seat& seat = seat_.value();
  const std::optional<Failure> broken = world_ ? world_->client()->failure() : std::nullopt;
  relay_.reset();
  world_.reset();
  const std::optional<elastic::Formation> formation =
      seat.await_formation({.kind = elastic::Notice::Kind::ready,
                            .number = replica_size,
                            .has_state = has_state,
                            .text = broken ? broken->reason : ""},
                           is_to_stop);
  if (!formation) {
    exit_now(end(ExitCode::done), *logging_);
  }
  formation_ = *formation;
  had_state_ = has_state;
  world_ = std::make_unique<DistributedWorld>(role_, timeout_seconds_, *formation);
  const std::shared_ptr<StoreClient>& client = world_->client();
  relay_.emplace(client, role_.rank, leads(), *logging_);
  client->on_failure([&seat](const Failure& failure) {
    if (!failure.is_passing) {
      seat.registrar().tell({.kind = elastic::Notice::Kind::fatal, .text = failure.encode()});
    }
  });
  seat.attach(client);
  return *formation;
}

void Worker::note_running(const std::filesystem::path& run_dir) {
  formation_.has_begun = true;
  if (seat_ && leads()) {
    seat_->registrar().tell({.kind = elastic::Notice::Kind::running, .text = run_dir});
  }
}

void Worker::note_step(int64_t step) {
  if (seat_) {
    seat_->registrar().set_step(step);
  }
}

bool Worker::must_regroup() const {
  const std::optional<Failure> failure = world_ ? world_->client()->failure() : std::nullopt;
  return failure && failure->is_passing;
}

bool Worker::survives(const std::string& reason, bool is_refusal) {
  if (!seat_ || !world_ || world_->client()->failure() || !formation_.has_begun) {
    return must_regroup();
  }
  Failure own = own_failure(reason);
  if (is_refusal && had_state_) {
    // The run has trained with these options and files, so the cause may pass or be a newcomer's.
    own.is_passing = true;
    return world_->client()->fail(own).is_passing;
  }
  if (is_refusal && !formation_.has_state) {
    return false;
  }
  seat_->registrar().tell(
      {.kind = is_refusal ? elastic::Notice::Kind::unfit : elastic::Notice::Kind::failing,
       .text = own.reason});
  exit_now(ExitCode::failed, *logging_);
}

bool Worker::conclude(ExitCode code) {
  if (!seat_ || code == ExitCode::failed) {
    return true;
  }
  if (leads()) {
    hear_others();
    seat_->registrar().tell(
        {.kind = elastic::Notice::Kind::finished, .number = static_cast<int>(code)});
  }
  seat_->await_end(timeout_seconds_, true);
  return seat_->end().has_value();
}

Failure Worker::own_failure(const std::string& reason, bool refused) const {
  // The workers of one host refuse alike, so it is chance which of them comes first.
  const bool one_host = role_.local_workers == role_.workers;
  const bool marks = role_.workers > 1 && !(refused && one_host) && !reason.starts_with("rank ");
  return {.reason = marks ? std::format("rank {}: {}", role_.rank, reason) : reason,
          .rank = role_.rank,
          .refused = refused};
}

Failure Worker::fail(const Failure& failure) {
  Failure first = failure;
  if (seat_) {
    constexpr double seconds_to_answer = 2;
    seat_->registrar().tell({.kind = elastic::Notice::Kind::fatal, .text = failure.encode()});
    seat_->await_end(seconds_to_answer, false);
    if (const std::optional<elastic::Notice> over = seat_->end(); over && !over->text.empty()) {
      first = Failure::decode(over->text);
    }
  } else if (world_) {
    first = world_->client()->fail(failure);
  }
  const std::scoped_lock lock(failure_mutex_);
  if (!failure_) {
    failure_ = first;
  }
  return *failure_;
}

void Worker::abandon(const Failure& failure) {
  const Failure first = fail(failure);
  // The disk or the console may be the very thing that hangs.
  std::thread([code = exit_code_of(first)] {
    constexpr double seconds_to_report = 5;
    sleep_for(seconds_to_report);
    std::_Exit(static_cast<int>(code));
  }).detach();

  report(first);
  const std::scoped_lock lock(last_words_mutex_);
  if (last_words_) {
    last_words_(first);
  }
  exit_now(exit_code_of(first), *logging_);
}

void Worker::set_last_words(std::function<void(const Failure&)> last_words) {
  const std::scoped_lock lock(last_words_mutex_);
  last_words_ = std::move(last_words);
}

void Worker::hear_others() {
  if (relay_) {
    relay_->flush();
  }
}

void Worker::finish() {
  if (world_ && !seat_) {
    world_->finish();
    const std::scoped_lock lock(failure_mutex_);
    finished_ = true;
  }
}

ExitCode Worker::end(ExitCode code) {
  if (const std::optional<Failure> first = first_failure()) {
    report(*first);
    code = exit_code_of(*first);
  }
  if (seat_) {
    const std::optional<elastic::Notice> over = seat_->end();
    exit_now(over ? ExitCode{over->number} : code, *logging_);
  }
  if (world_) {
    hear_others();
    world_->leave();
    exit_now(code, *logging_);
  }
  return code;
}

void exit_now(ExitCode code, Logging& logging) {
  logging.close();
  (void)std::fflush(nullptr);
  std::_Exit(static_cast<int>(code));
}

}  // namespace trainer
