#include <trainer/sdk/io/read_pool.h>

#include <algorithm>
#include <utility>

#include <trainer/sdk/system/resources.h>

namespace trainer::sdk {

void ReadLimits::declare_options(Options& options) {
  options.declare("read_threads", OptionType::integer, "The chunks that a worker reads at once")
      .at_least(1)
      .at_most(256)
      .by_default_from("one for each core, from 4 to 16")
      .on_resume(OnResume::harmless);
  options.declare("read_megabytes", OptionType::integer, "The most that those chunks may hold")
      .at_least(1)
      .at_most(1e9)
      .by_default_from("1000, or an eighth of the free memory if that is less")
      .on_resume(OnResume::harmless);
}

ReadLimits ReadLimits::from(const Options& options) {
  constexpr size_t megabyte = 1'000'000;
  return {.threads = options.has("read_threads") ? static_cast<int>(options.integer("read_threads"))
                                                 : std::clamp(usable_cores(), 4, 16),
          .bytes_in_flight = options.has("read_megabytes")
                                 ? options.integer("read_megabytes") * megabyte
                                 : std::min(1000 * megabyte, available_memory() / 8)};
}

ReadPool::~ReadPool() {
  const std::scoped_lock lock(mutex_);
  ending_ = true;
  changed_.notify_all();
}

void ReadPool::add(size_t bytes, std::function<void()> task) {
  std::unique_lock lock(mutex_);
  queue_.push_back({bytes, std::move(task)});
  // A lone task is left for the caller.
  if (queue_.size() > 1 && std::ssize(helpers_) + 1 < limits_.threads) {
    helpers_.emplace_back([this] {
      std::unique_lock own_lock(mutex_);
      work_until(own_lock, [this] { return ending_; });
    });
  }
  changed_.notify_one();
  work_until(lock, [this] { return std::ssize(queue_) <= 2 * limits_.threads; });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void ReadPool::finish() {
  std::unique_lock lock(mutex_);
  work_until(lock, [this] { return queue_.empty() && running_ == 0; });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void ReadPool::work_until(std::unique_lock<std::mutex>& lock,
                          const std::function<bool()>& is_done) {
  while (!failure_ && !is_done()) {
    if (queue_.empty() ||
        (running_ > 0 && running_bytes_ + queue_.front().bytes > limits_.bytes_in_flight)) {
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
