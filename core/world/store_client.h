// A process's client of the store, where a run's processes meet and learn of the first failure.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "net/sockets.h"
#include "net/store.h"
#include "observe/events.h"
#include "world/failure.h"

namespace trainer {

/// Any thread may call it, and no call waits beyond its deadline.
class StoreClient : public std::enable_shared_from_this<StoreClient> {
 public:
  /// Workers meet workers, and launchers meet launchers.
  enum class Party { workers, launchers };

  struct Setup {
    Address store;
    /// Keeps these processes apart from earlier ones that used the same store.
    int64_t generation = 0;
    Party party = Party::workers;
    int rank = 0;
    int size = 1;
    double timeout_seconds = 0;
    /// Whether a broken connection ends only the generation, and not the run.
    bool is_elastic = false;
  };

  /// The client's threads keep it alive until the process ends, or until `close`.
  static std::shared_ptr<StoreClient> open(const Setup& setup);
  explicit StoreClient(Setup setup) : setup_(std::move(setup)) {}

  double timeout_seconds() const { return setup_.timeout_seconds; }

  /// See Coordinator::exchange. At the deadline it fails the run, and blames those missing.
  std::vector<std::string> exchange(std::string_view key, const std::string& message);
  std::vector<std::string> exchange_among(const std::vector<int>& ranks, std::string_view key,
                                          const std::string& message);

  /// Tells the others, unless there has been a failure already. Returns the first failure.
  Failure fail(const Failure& mine);
  /// Records a failure that the others hear of in another way.
  void note(const Failure& failure);
  std::optional<Failure> failure() const;
  /// Throws an Error with the reason, if there has been a failure.
  void check() const;
  /// Calls `listener` once, from any thread, when there is a failure. It must not block.
  void on_failure(std::function<void(const Failure&)> listener);

  /// Runs `wait`, which needs other workers, and returns early if a failure listener tells it to.
  /// If it throws, this finds out who is to blame, and throws the first failure. If it outlasts
  /// the deadline, that is a failure too.
  void wait_for_workers(std::string_view group, const std::function<void()>& wait);

  /// Watches a group on a device, which the host does not wait for. Another thread calls `trouble`
  /// every second, and treats any answer but "" like an error that a `wait` has thrown.
  void watch_group(std::string group, std::function<std::string()> trouble);

  /// See World::wait_for_disk. Only one thread may call it.
  void wait_for_disk(const std::function<void()>& wait);

  // These run `job` on another thread, and may leave it behind, so it must own what it uses.
  /// Throws at the deadline, or when there is a failure.
  void run(const std::function<void()>& job);
  /// Works even after a failure. Returns nothing if the store is lost or the time is up.
  std::optional<std::string> ask(double seconds, const std::function<std::string(Store&)>& job);

  /// Opens a connection that nothing else uses, for the keys under `folder`.
  Store connect(const std::string& folder) const;

  /// This is the last call. The process that serves the store waits until the others are done.
  void leave(bool serves_store);
  /// This is the last call of a process that lives on. The processes that are still here see a
  /// failure that ends only their generation.
  void close();

 private:
  enum class OnFailure { give_up, go_on };
  struct Waiting {
    std::string group;
    Stopwatch since;
  };

  /// Whether the job has ended. Throws what it threw.
  bool run_within(double seconds, OnFailure on_failure, const std::function<void()>& job);
  std::string with_store(const std::function<std::string(Store&)>& job);
  void watch();
  void watch_waits();
  void check_watched_groups();
  Failure lost_store() const;
  Failure blame_missing(std::vector<int> ranks, const std::string& meeting, std::string_view key);
  Failure blame_by_roll_call(std::string_view group, const std::string& error);

  const Setup setup_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Store>> idle_stores_;
  std::map<std::string, int64_t, std::less<>> meetings_;
  /// The calls of `wait_for_workers`, oldest first.
  std::list<Waiting> waits_;
  std::optional<Stopwatch> disk_wait_;
  std::vector<std::pair<std::string, std::function<std::string()>>> watched_groups_;
  /// The meetings at which a thread still waits.
  std::vector<std::string> given_up_;
  std::optional<Failure> failure_;
  std::vector<std::function<void(const Failure&)>> listeners_;
};

}  // namespace trainer
