// The keys, under trainer/GENERATION:
//   alarm                 exists once something is wrong; each process has a thread waiting for it
//   roll                  the workers' answers to the alarm
//   cause                 the first failure
//   PARTY/KEY/N/...       the Nth exchange with that key, erased by the last to read it
//   PARTY/left, all left  how many are done with the store
#include "world/store_client.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <format>
#include <future>
#include <numeric>
#include <sstream>
#include <thread>
#include <utility>

#include <trainer/api/error.h>

namespace trainer {
namespace {

using Seconds = std::chrono::duration<double>;

/// The deadline for requests that the store answers at once, when the run is ending anyway.
constexpr double prompt_seconds = 2;
constexpr std::string_view is_waiting = "waiting";

/// Appends to a key that holds the notes of many processes.
void append_note(Store& store, const std::string& key, int rank, std::string_view note) {
  store.append(key, std::format("{} {} {}", rank, note.size(), note));
}

std::map<int, std::string> notes_by_rank(const std::string& appended) {
  std::map<int, std::string> notes;
  std::istringstream stream(appended);
  int rank = 0;
  size_t size = 0;
  while (stream >> rank >> size && stream.ignore() && size <= appended.size()) {
    std::string& note = notes[rank];
    note.resize(size);
    stream.read(note.data(), std::ssize(note));
  }
  return notes;
}

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<int> absent_from(const std::map<int, std::string>& notes, std::vector<int> ranks) {
  std::erase_if(ranks, [&](int rank) { return notes.contains(rank); });
  return ranks;
}

/// Each process makes the same few requests, however many meet.
std::string meet(Store& store, const std::string& meeting, int rank, int size,
                 const std::string& message) {
  append_note(store, meeting + "/notes", rank, message);
  if (store.add(meeting + "/arrived", 1) == size) {
    store.set(meeting + "/full", "yes");
  }
  store.get(meeting + "/full");
  std::string notes = store.get(meeting + "/notes");
  if (store.add(meeting + "/read", 1) == size) {
    for (const char* key : {"/notes", "/arrived", "/full", "/read"}) {
      store.erase(meeting + key);
    }
  }
  return notes;
}

std::string first_line(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

bool is_timeout(std::string_view error) {
  return error.find("imed out") != std::string_view::npos ||
         error.find("imeout") != std::string_view::npos;
}

std::string_view folder_of(StoreClient::Party party) {
  return party == StoreClient::Party::workers ? "workers" : "launchers";
}

}  // namespace

std::shared_ptr<StoreClient> StoreClient::open(const Setup& setup) {
  auto client = std::make_shared<StoreClient>(setup);
  std::thread([client] { client->watch(); }).detach();
  if (setup.party == Party::workers) {
    std::thread([client] { client->watch_waits(); }).detach();
  }
  return client;
}

std::vector<std::string> StoreClient::exchange(std::string_view key, const std::string& message) {
  return exchange_among(all_ranks(setup_.size), key, message);
}

std::vector<std::string> StoreClient::exchange_among(const std::vector<int>& ranks,
                                                     std::string_view key,
                                                     const std::string& message) {
  check();
  std::unique_lock lock(mutex_);
  const std::string meeting =
      std::format("{}/{}/{}", folder_of(setup_.party), key, meetings_[std::string(key)]++);
  lock.unlock();

  const auto notes = std::make_shared<std::string>();
  const auto size = static_cast<int>(ranks.size());
  bool met = false;
  try {
    met = run_within(timeout_seconds(), OnFailure::give_up, [=, this] {
      *notes = with_store(
          [&](Store& store) { return meet(store, meeting, setup_.rank, size, message); });
    });
  } catch (const StoreLost&) {
    fail(lost_store());
  }
  std::map<int, std::string> by_rank = met ? notes_by_rank(*notes) : std::map<int, std::string>();
  if (met && std::cmp_less(by_rank.size(), size)) {
    throw Error(fail(lost_store()).reason);  // Whoever closed the client has left the cause.
  }
  if (!met) {
    lock.lock();
    given_up_.push_back(meeting);
    lock.unlock();
    check();
    throw Error(fail(blame_missing(ranks, meeting, key)).reason);
  }
  std::vector<std::string> messages;
  messages.reserve(by_rank.size());
  for (auto& [rank, note] : by_rank) {
    messages.push_back(std::move(note));
  }
  return messages;
}

Failure StoreClient::fail(const Failure& mine) {
  if (!failure()) {
    const auto first = ask(prompt_seconds, [cause = mine.encode()](Store& store) {
      std::string stored = store.replace("cause", "", cause);
      store.add("alarm", 1);
      return stored;
    });
    if (first) {
      note(Failure::decode(*first));
    } else {
      // A launcher that is cut off sees only that its workers ended, but the lost store is why.
      note(setup_.party == Party::launchers ? lost_store() : mine);
    }
  }
  return failure().value_or(mine);
}

std::optional<Failure> StoreClient::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void StoreClient::check() const {
  if (const std::optional<Failure> first = failure()) {
    throw Error(first->reason);
  }
}

void StoreClient::on_failure(std::function<void(const Failure&)> listener) {
  std::unique_lock lock(mutex_);
  if (const std::optional<Failure> first = failure_) {
    lock.unlock();
    listener(*first);
  } else {
    listeners_.push_back(std::move(listener));
  }
}

void StoreClient::wait_for_workers(std::string_view group, const std::function<void()>& wait) {
  std::unique_lock lock(mutex_);
  const auto entry = waits_.insert(waits_.end(), {std::string(group)});
  lock.unlock();
  try {
    wait();
  } catch (const std::exception& error) {
    if (!failure()) {
      fail(blame_by_roll_call(group, first_line(error)));
    }
  }
  lock.lock();
  waits_.erase(entry);
  lock.unlock();
  check();
}

void StoreClient::watch_group(std::string group, std::function<std::string()> trouble) {
  const std::scoped_lock lock(mutex_);
  watched_groups_.emplace_back(std::move(group), std::move(trouble));
}

void StoreClient::wait_for_disk(const std::function<void()>& wait) {
  const auto set = [this](std::optional<Stopwatch> since) {
    const std::scoped_lock lock(mutex_);
    disk_wait_ = since;
  };
  set(Stopwatch());
  try {
    wait();
  } catch (...) {
    set(std::nullopt);
    throw;
  }
  set(std::nullopt);
}

void StoreClient::run(const std::function<void()>& job) {
  if (!run_within(timeout_seconds(), OnFailure::give_up, job)) {
    check();
    throw Error("timed out");
  }
}

std::optional<std::string> StoreClient::ask(double seconds,
                                            const std::function<std::string(Store&)>& job) {
  const auto answer = std::make_shared<std::string>();
  try {
    const bool answered =
        run_within(seconds, OnFailure::go_on, [this, answer, job] { *answer = with_store(job); });
    return answered ? std::optional(*answer) : std::nullopt;
  } catch (const StoreLost&) {
    return std::nullopt;
  }
}

Store StoreClient::connect(const std::string& folder) const {
  return {setup_.store, std::format("trainer/{}{}", setup_.generation, folder)};
}

void StoreClient::leave(bool serves_store) {
  const std::string party(folder_of(setup_.party));
  ask(serves_store && !failure() ? timeout_seconds() : prompt_seconds,
      [party, serves_store, size = setup_.size](Store& store) {
        if (store.add(party + "/left", 1) == size) {
          store.add(party + "/all left", 1);
        }
        return serves_store ? store.get(party + "/all left") : "";
      });
}

void StoreClient::close() {
  note({.is_passing = true});
  std::unique_lock lock(mutex_);
  const auto release = [cause = failure_.value_or(Failure()).encode(),
                        meetings = std::exchange(given_up_, {})](Store& store) {
    store.replace("cause", "", cause);
    for (const std::string& meeting : meetings) {
      store.set(meeting + "/full", "no");
    }
    return std::to_string(store.add("alarm", 1));
  };
  lock.unlock();
  ask(prompt_seconds, release);
}

bool StoreClient::run_within(double seconds, OnFailure on_failure,
                             const std::function<void()>& job) {
  std::packaged_task<void()> task(job);
  std::future<void> result = task.get_future();
  std::thread([client = shared_from_this(), task = std::move(task)]() mutable {
    task();
    const std::scoped_lock lock(client->mutex_);
    client->changed_.notify_all();
  }).detach();

  const auto ended = [&] { return result.wait_for(Seconds(0)) == std::future_status::ready; };
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, Seconds(seconds),
                    [&] { return ended() || (failure_ && on_failure == OnFailure::give_up); });
  if (!ended()) {
    return false;
  }
  result.get();
  return true;
}

std::string StoreClient::with_store(const std::function<std::string(Store&)>& job) {
  std::unique_ptr<Store> store;
  if (const std::scoped_lock lock(mutex_); !idle_stores_.empty()) {
    store = std::move(idle_stores_.back());
    idle_stores_.pop_back();
  }
  if (!store) {
    store = std::make_unique<Store>(connect(""));
  }
  std::string answer = job(*store);
  const std::scoped_lock lock(mutex_);
  idle_stores_.push_back(std::move(store));
  return answer;
}

void StoreClient::watch() {
  try {
    Store store = connect("");
    store.get("alarm");
    if (setup_.party == Party::workers) {
      std::unique_lock lock(mutex_);
      const bool waits = !waits_.empty();
      lock.unlock();
      append_note(store, "roll", setup_.rank, waits ? is_waiting : "busy");
    }
    note(Failure::decode(store.get("cause")));
  } catch (const std::exception&) {
    note(lost_store());
  }
}

// NCCL blocks without a deadline while it connects, and when it shuts down.
void StoreClient::watch_waits() {
  // A wait that keeps its own deadline, and then looks for the culprit, is done by then.
  constexpr double margin_seconds = 10;
  while (!failure()) {
    std::this_thread::sleep_for(Seconds(1));
    check_watched_groups();
    std::unique_lock lock(mutex_);
    if (!waits_.empty() && waits_.front().since.seconds() > timeout_seconds() + margin_seconds) {
      const std::string group = waits_.front().group;
      lock.unlock();
      fail(blame_by_roll_call(group, "It timed out."));
    } else if (disk_wait_ && disk_wait_->seconds() > timeout_seconds() + margin_seconds) {
      lock.unlock();
      fail({.reason = std::format("rank {}: a save has not ended within mesh.timeout_seconds ({} "
                                  "s). Check for a hung disk, or raise that limit",
                                  setup_.rank, timeout_seconds()),
            .rank = setup_.rank});
    }
  }
}

void StoreClient::check_watched_groups() {
  std::unique_lock lock(mutex_);
  const auto groups = watched_groups_;
  lock.unlock();
  for (const auto& [group, trouble] : groups) {
    if (const std::string error = failure() ? "" : trouble(); !error.empty()) {
      fail(blame_by_roll_call(group, error));
    }
  }
}

void StoreClient::note(const Failure& failure) {
  std::unique_lock lock(mutex_);
  if (failure_) {
    return;
  }
  failure_ = failure;
  changed_.notify_all();
  const auto listeners = std::exchange(listeners_, {});
  lock.unlock();
  for (const auto& listener : listeners) {
    listener(failure);
  }
}

Failure StoreClient::lost_store() const {
  return {.reason = std::format(
              "lost contact with the first host (node rank 0) at {}: its process has ended, or the "
              "network has failed. Repeat the command to resume from the last checkpoint",
              setup_.store.text())};
}

Failure StoreClient::blame_missing(std::vector<int> ranks, const std::string& meeting,
                                   std::string_view key) {
  const auto notes =
      ask(prompt_seconds, [meeting](Store& store) { return store.peek(meeting + "/notes"); });
  const std::vector<int> missing = absent_from(notes_by_rank(notes.value_or("")), std::move(ranks));
  if (!notes || missing.empty()) {
    return lost_store();
  }
  const bool are_workers = setup_.party == Party::workers;
  return {.reason = std::format(
              "{} did not come within mesh.timeout_seconds ({} s), while the others waited at '{}' "
              "in the store at {}. Check for a host that is down or was not started, or raise that "
              "limit",
              describe_numbered(are_workers ? "rank" : "node rank", missing), timeout_seconds(),
              key, setup_.store.text()),
          .rank = are_workers ? std::optional(missing.front()) : std::nullopt};
}

// The worker that was waited for may itself be waiting, so only a roll call finds the culprit.
Failure StoreClient::blame_by_roll_call(std::string_view group, const std::string& error) {
  // A timeout breaks the others' connections. They wait longer, so that the timeout is reported.
  const bool timed_out = is_timeout(error);
  ask(prompt_seconds, [](Store& store) { return std::to_string(store.add("alarm", 1)); });
  {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, Seconds(timed_out ? 1 : 2), [&] { return failure_.has_value(); })) {
      return {};
    }
  }
  const auto answers = ask(prompt_seconds, [](Store& store) { return store.peek("roll"); });
  if (!answers) {
    return lost_store();
  }
  const std::map<int, std::string> roll = notes_by_rank(*answers);
  std::vector<int> suspects = absent_from(roll, all_ranks(setup_.size));
  if (suspects.empty() && timed_out) {
    for (const auto& [rank, answer] : roll) {
      if (answer != is_waiting) {
        suspects.push_back(rank);
      }
    }
  }
  if (suspects.empty()) {
    return {.reason = std::format("rank {}: a collective of the group '{}' failed, though every "
                                  "worker is alive; check the network between the hosts\n{}",
                                  setup_.rank, group, error),
            .rank = setup_.rank,
            .is_passing = setup_.is_elastic && !timed_out};
  }
  const std::string who = describe_numbered("rank", suspects);
  return {.reason = timed_out ? std::format("{} did not answer within mesh.timeout_seconds ({} s). "
                                            "Check for a hung host or disk, or raise that limit",
                                            who, timeout_seconds())
                              : std::format("lost contact with {}: killed, or cut off. Repeat the "
                                            "command to resume from the last checkpoint",
                                            who),
          .rank = suspects.front(),
          .is_passing = setup_.is_elastic && !timed_out};
}

}  // namespace trainer
