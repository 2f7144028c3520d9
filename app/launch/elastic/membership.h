// Decides which workers of an elastic run train together. It has no socket, clock or thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "world/elastic/notice.h"

namespace trainer::elastic {

struct Rules {
  int64_t min_replicas = 1;
  int64_t max_failures = 100;
  int64_t max_retries = 3;
  /// The longest silence, and also the longest wait for absent workers, who may hold some state.
  double timeout_seconds = 30;
  /// The longest wait for enough replicas, or for a worker to leave its generation.
  double longest_wait_seconds = 600;
};

class Membership {
 public:
  /// A notice, and the seat that is to get it.
  using Order = std::pair<int, Notice>;

  Membership(int seats, const Rules& rules) : seats_(seats), rules_(rules) {}

  void arrive(int seat, int pid);
  /// Takes a `beat`, `ready`, `running` or `stopping`.
  void hear(int seat, const Notice& notice);
  /// One loss may be reported several times; `is_certain` says that this cause beats a guess.
  void lose(int seat, int pid, const std::string& cause, bool is_certain);
  void pass(double seconds);

  /// Returns the pending `form`, `admit`, `dissolve` and `evict` notices.
  std::vector<Order> take_orders() { return std::exchange(orders_, {}); }
  /// Says why the run cannot continue, and is empty while it can.
  const std::string& failure() const { return failure_; }
  bool has_begun() const { return has_begun_; }
  /// Whether the worker at that seat belongs to the latest generation.
  bool has_taken_in(int seat) const;
  int64_t best_step() const { return best_step_; }

 private:
  struct Member {
    int pid = 0;
    /// The worker has not left the latest generation.
    bool is_in = false;
    bool was_in = false;
    bool is_ready = false;
    bool has_state = false;
  };

  struct Trouble {
    /// This is 0 if no worker is lost.
    int pid = 0;
    std::string cause;
    bool is_certain = false;
  };

  void note_trouble(Trouble trouble, bool breaks_generation);
  void end_generation();
  /// Returns the seats of the replicas whose workers all satisfy `is_such`.
  std::vector<int64_t> replicas_where(bool (*is_such)(const Member&)) const;
  void decide();
  void evict_stragglers();
  bool is_pausing() const;
  void count_retry();
  void give_up(const std::string& reason);
  void form(std::vector<int64_t> seats);

  int seats_;
  Rules rules_;
  /// The size is unknown until a worker is ready.
  int replica_size_ = 1;
  std::map<int, Member> members_;
  std::vector<Order> orders_;

  Formation formed_;
  bool stands_ = false;
  bool admits_ = false;
  bool has_begun_ = false;
  bool is_stopping_ = false;
  /// The time since the generation ended.
  double waited_seconds_ = 0;

  /// The troubles since the generation was formed, oldest first.
  std::vector<Trouble> troubles_;
  int64_t failures_ = 0;
  int64_t retries_ = 0;
  int64_t best_step_ = 0;
  /// The step reached at the first of the failures between which the run made no progress.
  int64_t stuck_at_step_ = -1;
  std::string first_cause_;
  /// This becomes the failure, once the survivors have had one generation in which to save.
  std::string doom_;
  std::string failure_;
};

}  // namespace trainer::elastic
