#include "world/elastic/seat.h"

#include <unistd.h>

#include <utility>

namespace trainer::elastic {

Seat::Seat(const WorkerRole& role, std::function<void(const Failure&)> on_failure)
    : on_failure_(std::move(on_failure)),
      registrar_(RegistrarConnection::open(
          {role.store.host, role.registrar_port}, role.longest_silence_seconds,
          {.kind = Kind::worker, .number = role.rank, .pid = getpid()},
          [this](const Notice& notice) { hear(notice); })) {}

// The registrar's notices come in order, so each is about the latest formation.
void Seat::hear(const Notice& notice) {
  std::unique_lock lock(mutex_);
  if (end_) {
    return;
  }
  const bool fails = notice.kind == Kind::over && !notice.text.empty();
  if (notice.kind == Kind::form) {
    formation_ = notice.formation;
    client_.reset();
    interruption_.reset();
    others_wait_ = false;
  } else if (notice.kind == Kind::admit) {
    others_wait_ = true;
  } else if (notice.kind == Kind::dissolve) {
    interruption_ = {.reason = notice.text, .is_passing = true};
  } else if (notice.kind == Kind::over) {
    end_ = notice;
    interruption_ = fails ? Failure::decode(notice.text)
                          : Failure{.reason = "the run has ended", .is_passing = true};
  }
  const std::shared_ptr<StoreClient> client = client_;
  const std::optional<Failure> interruption = interruption_;
  changed_.notify_all();
  lock.unlock();
  if (fails) {
    on_failure_(Failure::decode(notice.text));
  }
  if (client && interruption) {
    client->note(*interruption);
  }
}

std::optional<Formation> Seat::await_formation(const Notice& ready,
                                               const std::function<bool()>& is_to_stop) {
  registrar_->tell(ready);
  std::unique_lock lock(mutex_);
  constexpr std::chrono::milliseconds period{50};
  for (bool has_told = false;
       !changed_.wait_for(lock, period, [&] { return formation_ || end_; });) {
    lock.unlock();
    if (!has_told && is_to_stop()) {
      has_told = true;
      registrar_->tell({.kind = Kind::stopping});
    }
    lock.lock();
  }
  return end_ ? std::nullopt : std::exchange(formation_, {});
}

void Seat::attach(const std::shared_ptr<StoreClient>& client) {
  std::unique_lock lock(mutex_);
  client_ = client;
  const std::optional<Failure> interruption = interruption_;
  lock.unlock();
  if (interruption) {
    client->note(*interruption);
  }
}

bool Seat::others_wait() const {
  const std::scoped_lock lock(mutex_);
  return others_wait_;
}

void Seat::await_end(double seconds, bool or_dissolution) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                    [&] { return end_ || (or_dissolution && interruption_); });
}

std::optional<Notice> Seat::end() const {
  const std::scoped_lock lock(mutex_);
  return end_;
}

}  // namespace trainer::elastic
