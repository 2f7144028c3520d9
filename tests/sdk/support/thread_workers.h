// Workers as threads of one process. It needs no test framework.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/coordinator.h>
#include <trainer/api/error.h>

namespace trainer::testing {

class ThreadWorkers {
 public:
  explicit ThreadWorkers(int count) {
    for (int rank = 0; rank < count; ++rank) {
      members_.emplace_back(*this, rank);
    }
  }

  int count() const { return static_cast<int>(members_.size()); }
  Coordinator* coordinator(int rank) { return &members_.at(rank); }

  /// Calls `work(rank)` on a thread for each, waits for all, and passes an exception on.
  void run(const std::function<void(int)>& work) const {
    std::vector<std::future<void>> threads;
    threads.reserve(members_.size());
    for (int rank = 0; rank < count(); ++rank) {
      threads.push_back(std::async(std::launch::async, work, rank));
    }
    for (std::future<void>& thread : threads) {
      thread.get();
    }
  }

  /// The worker takes part in this many more exchanges. All later ones throw, on every worker.
  void lose_after(int rank, int exchanges) { members_.at(rank).exchanges_left = exchanges; }
  size_t bytes_exchanged() const { return bytes_exchanged_; }

 private:
  struct Member final : Coordinator {
    Member(ThreadWorkers& workers, int rank) : all(&workers), own_rank(rank) {}

    int rank() const override { return own_rank; }
    int workers() const override { return all->count(); }
    std::vector<std::string> exchange(std::string_view key, std::string message) override {
      return all->exchange(*this, all->members_.size(), std::string(key), std::move(message));
    }
    std::vector<std::string> exchange_among(const std::vector<int>& ranks, std::string_view key,
                                            std::string message) override {
      return all->exchange(*this, ranks.size(), std::string(key), std::move(message));
    }

    ThreadWorkers* all;
    int own_rank;
    int exchanges_left = -1;
    std::map<std::string, int> calls;
  };

  std::vector<std::string> exchange(Member& member, size_t size, const std::string& key,
                                    std::string message) {
    std::unique_lock lock(mutex_);
    std::map<int, std::string>& round = rounds_[{key, member.calls[key]++}];
    if (member.exchanges_left-- == 0) {
      failure_ = "rank " + std::to_string(member.own_rank) + " is lost";
    }
    if (failure_.empty()) {
      bytes_exchanged_ += message.size();
      round[member.own_rank] = std::move(message);
    }
    const auto complete = [&] { return round.size() == size; };
    const auto over = [&] { return complete() || !failure_.empty(); };
    if (over()) {
      changed_.notify_all();
    }
    if (!changed_.wait_for(lock, std::chrono::seconds(60), over)) {
      failure_ = "the deadline has passed";
    }
    if (!complete()) {
      throw Error(failure_);
    }
    std::vector<std::string> messages;
    messages.reserve(round.size());
    for (const auto& [rank, sent] : round) {
      messages.push_back(sent);
    }
    return messages;
  }

  std::deque<Member> members_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// By key and number, the messages by rank.
  std::map<std::pair<std::string, int>, std::map<int, std::string>> rounds_;
  std::string failure_;
  size_t bytes_exchanged_ = 0;
};

}  // namespace trainer::testing
