// A connected backend of c10d, and the waiting for its work. A failure ends every wait.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <trainer/api/tensor/group.h>

#include "world/store_client.h"

namespace trainer {

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  using Work = c10::intrusive_ptr<c10d::Work>;
  using Works = std::vector<Work>;
  /// A device's wait only holds up its stream.
  enum class Waiter { host, device };

  Channel(std::string name, c10::intrusive_ptr<c10d::Backend> backend, Waiter waiter,
          StoreClient& client);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  /// Waits for the work that is under way to end or fail.
  ~Channel();

  c10d::Backend& backend() const { return *backend_; }
  std::chrono::milliseconds timeout() const;

  /// Runs `post`, which begins work and adds it to the list. The Wait ends with `finish`.
  Group::Wait begin(const std::function<void(Works&)>& post, std::function<void()> finish);
  /// `post` calls these. Between two workers, the sends and receives of one tag match in order.
  void send(const at::Tensor& values, int to, int tag, Works& works) const;
  void receive(const at::Tensor& values, int from, int tag, Works& works) const;

  /// Ends the host's waits, now and later.
  void cancel();
  /// Ends a device's waits too, for a process that lives on. It may block.
  void abort();
  /// What a device's watchdog has found, or "". Any thread may ask.
  std::string trouble() const;
  void shut_down();

 private:
  struct Pending;

  void await(const Work& work);
  void await_reduction(const Work& work);
  void await_message(const Work& work);

  std::string name_;
  c10::intrusive_ptr<c10d::Backend> backend_;
  Waiter waiter_;
  StoreClient* client_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool cancelled_ = false;
  Works awaited_messages_;
  Works dropped_;
};

std::chrono::milliseconds timeout_of(const StoreClient& client);

}  // namespace trainer
