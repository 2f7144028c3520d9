// A pool of threads that runs the parts of one job in parallel.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>
#include <vector>

namespace trainer::sdk {

/// The processor time of this thread, and of the helpers of the pools that it has had.
double cpu_seconds_with_helpers();

/// It serves one caller. Its queue is short, so that a forged checkpoint fails at its first chunk,
/// and not after a list of billions has been made.
class TaskPool {
 public:
  /// The caller is one of the threads. A task of more than `bytes_in_flight` runs alone.
  explicit TaskPool(int threads, size_t bytes_in_flight = std::numeric_limits<size_t>::max())
      : threads_(threads), bytes_in_flight_(bytes_in_flight) {}
  TaskPool(const TaskPool&) = delete;
  TaskPool& operator=(const TaskPool&) = delete;
  /// Drops the tasks that have not begun, and waits for the others.
  ~TaskPool();

  // The caller runs tasks while it waits. Both throw what the first failed task threw.
  void add(size_t bytes, std::function<void()> task);
  void finish();

 private:
  struct Task {
    size_t bytes = 0;
    std::function<void()> run;
  };

  void work_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done);

  int threads_;
  size_t bytes_in_flight_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> queue_;
  int running_ = 0;
  size_t running_bytes_ = 0;
  std::exception_ptr failure_;
  bool ending_ = false;
  double helper_seconds_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace trainer::sdk
