// Prepares items on another thread, ahead of their use.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace trainer {

/// Makes items 0 to `count` - 1, and keeps up to `depth` of them ready.
template <class Item>
class Prefetcher {
 public:
  Prefetcher(std::function<Item(int64_t)> make, int64_t count, size_t depth)
      : make_(std::move(make)),
        count_(count),
        depth_(depth),
        thread_([this](const std::stop_token& stop) { fill(stop); }) {}

  /// Throws what making this item threw.
  Item next() {
    std::unique_lock lock(mutex_);
    made_.wait(lock, [&] { return !ready_.empty() || failure_; });
    if (ready_.empty()) {
      std::rethrow_exception(failure_);
    }
    Item item = std::move(ready_.front());
    ready_.pop_front();
    if (ready_.size() == depth_ / 2) {
      drained_.notify_one();
    }
    return item;
  }

 private:
  // Waking takes a core from the compute threads, so this works in bursts of half the depth.
  void fill(const std::stop_token& stop) {
    try {
      for (int64_t index = 0; index < count_ && !stop.stop_requested(); ++index) {
        Item item = make_(index);
        std::unique_lock lock(mutex_);
        ready_.push_back(std::move(item));
        made_.notify_one();
        if (ready_.size() == depth_) {
          drained_.wait(lock, stop, [&] { return ready_.size() <= depth_ / 2; });
        }
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
      made_.notify_one();
    }
  }

  std::function<Item(int64_t)> make_;
  int64_t count_;
  size_t depth_;
  std::mutex mutex_;
  std::condition_variable made_;
  std::condition_variable_any drained_;
  std::deque<Item> ready_;
  std::exception_ptr failure_;
  std::jthread thread_;  // Last, so that it ends before the rest is destroyed.
};

}  // namespace trainer
