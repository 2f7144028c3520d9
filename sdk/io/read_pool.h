#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include <trainer/api/export.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

struct TRAINER_API ReadLimits {
  int threads = 4;
  /// A task that is larger runs alone.
  size_t bytes_in_flight = size_t{1} << 30U;

  /// `read_threads` and `read_megabytes`.
  static void declare_options(Options& options);
  static ReadLimits from(const Options& options);
};

/// Runs the reads of one request in parallel. Its queue is short, so that a forged checkpoint
/// fails at its first chunk, and not after a list of billions has been made. For one caller.
class TRAINER_API ReadPool {
 public:
  explicit ReadPool(const ReadLimits& limits) : limits_(limits) {}
  ReadPool(const ReadPool&) = delete;
  ReadPool& operator=(const ReadPool&) = delete;
  /// Drops the tasks that have not begun, and waits for the others.
  ~ReadPool();

  // The caller runs tasks while it waits. Both throw what the first failed task threw.
  void add(size_t bytes, std::function<void()> task);
  void finish();

 private:
  struct Task {
    size_t bytes = 0;
    std::function<void()> run;
  };

  void work_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done);

  ReadLimits limits_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> queue_;
  int running_ = 0;
  size_t running_bytes_ = 0;
  std::exception_ptr failure_;
  bool ending_ = false;
  /// Last, so that they end before anything that they use.
  std::vector<std::jthread> helpers_;
};

}  // namespace trainer::sdk
