#include "world/channel.h"

#include <utility>

namespace trainer {

/// Gloo may still use the buffers of work that nobody waited for, so such work is never freed.
struct Channel::Pending {
  explicit Pending(std::shared_ptr<Channel> owner) : channel(std::move(owner)) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() {
    const std::scoped_lock lock(channel->mutex_);
    channel->dropped_.insert(channel->dropped_.end(), works.begin(), works.end());
  }

  std::shared_ptr<Channel> channel;
  Works works;
};

std::chrono::milliseconds timeout_of(const StoreClient& client) {
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(client.timeout_seconds()));
}

Channel::Channel(std::string name, c10::intrusive_ptr<c10d::Backend> backend, Waiter waiter,
                 StoreClient& client)
    : name_(std::move(name)), backend_(std::move(backend)), waiter_(waiter), client_(&client) {}

// The backend's threads call back into this object.
Channel::~Channel() {
  awaited_messages_.clear();
  dropped_.clear();
  backend_.reset();
}

std::chrono::milliseconds Channel::timeout() const {
  return timeout_of(*client_);
}

Group::Wait Channel::begin(const std::function<void(Works&)>& post, std::function<void()> finish) {
  const auto pending = std::make_shared<Pending>(shared_from_this());
  client_->wait_for_workers(name_, [&] { post(pending->works); });
  return [this, pending, finish = std::move(finish)] {
    client_->wait_for_workers(name_, [&] {
      for (const Work& work : pending->works) {
        await(work);
      }
    });
    pending->works.clear();
    finish();
  };
}

void Channel::send(const at::Tensor& values, int to, int tag, Works& works) const {
  if (std::vector tensors{values}; values.numel() > 0) {
    works.push_back(backend_->send(tensors, to, tag));
  }
}

void Channel::receive(const at::Tensor& values, int from, int tag, Works& works) const {
  if (std::vector tensors{values}; values.numel() > 0) {
    works.push_back(backend_->recv(tensors, from, tag));
  }
}

void Channel::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  for (const Work& message : awaited_messages_) {
    message->abort();
  }
  changed_.notify_all();
}

void Channel::abort() {
  if (waiter_ == Waiter::device) {
    backend_->abort();
  }
}

std::string Channel::trouble() const {
  try {
    const c10d::ErrorType error = backend_->getError();
    if (error == c10d::ErrorType::SUCCESS) {
      return "";
    }
    return error == c10d::ErrorType::TIMEOUT ? "It timed out." : "The device reports an error.";
  } catch (const c10::Error&) {
    return "";  // This backend keeps no such record.
  }
}

void Channel::shut_down() {
  client_->wait_for_workers(name_, [&] { backend_->shutdown(); });
}

void Channel::await(const Work& work) {
  if (waiter_ == Waiter::device) {
    work->wait();  // With a timeout it would hold up the host too.
  } else if (work->retrieveOpType() == c10d::OpType::ALLREDUCE) {
    await_reduction(work);
  } else {
    await_message(work);
  }
}

// The work's own `wait` cannot be interrupted.
void Channel::await_reduction(const Work& work) {
  const auto future = work->getFuture();
  future->addCallback([this](c10::ivalue::Future& /*done*/) {
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return cancelled_ || future->completed(); });
  if (!cancelled_) {
    lock.unlock();
    work->wait();
  }
}

void Channel::await_message(const Work& work) {
  std::unique_lock lock(mutex_);
  if (cancelled_) {
    return;
  }
  awaited_messages_.push_back(work);
  lock.unlock();
  work->wait(timeout());
  lock.lock();
  std::erase(awaited_messages_, work);
}

}  // namespace trainer
