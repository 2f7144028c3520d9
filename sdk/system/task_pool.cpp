#include <trainer/sdk/system/task_pool.h>

#include <ctime>
#include <utility>

namespace trainer::sdk {
namespace {

thread_local double seconds_of_helpers = 0;

}  // namespace

double cpu_seconds_with_helpers() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return seconds_of_helpers + static_cast<double>(used.tv_sec) +
         (1e-9 * static_cast<double>(used.tv_nsec));
}

TaskPool::~TaskPool() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
  }
  helpers_.clear();
  seconds_of_helpers += helper_seconds_;
}

void TaskPool::add(size_t bytes, std::function<void()> task) {
  std::unique_lock lock(mutex_);
  queue_.push_back({bytes, std::move(task)});
  // A lone task is left for the caller.
  if (queue_.size() > 1 && std::ssize(helpers_) + 1 < threads_) {
    helpers_.emplace_back([this] {
      std::unique_lock own_lock(mutex_);
      work_until(own_lock, [this] { return ending_; });
      helper_seconds_ += cpu_seconds_with_helpers();
    });
  }
  changed_.notify_one();
  work_until(lock, [this] { return std::ssize(queue_) <= 2 * threads_; });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void TaskPool::finish() {
  std::unique_lock lock(mutex_);
  work_until(lock, [this] { return queue_.empty() && running_ == 0; });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void TaskPool::work_until(std::unique_lock<std::mutex>& lock,
                          const std::function<bool()>& is_done) {
  while (!failure_ && !is_done()) {
    if (queue_.empty() ||
        (running_ > 0 && running_bytes_ + queue_.front().bytes > bytes_in_flight_)) {
      changed_.wait(lock);
      continue;
    }
    Task task = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    running_bytes_ += task.bytes;
    lock.unlock();
    std::exception_ptr failure;
    try {
      std::exchange(task.run, nullptr)();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    --running_;
    running_bytes_ -= task.bytes;
    failure_ = failure_ ? failure_ : failure;
    changed_.notify_all();
  }
}

}  // namespace trainer::sdk
