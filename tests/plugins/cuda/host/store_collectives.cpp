#include "store_collectives.h"

#include <atomic>
#include <chrono>
#include <cstring>
#include <format>
#include <map>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "recording.h"

namespace trainer::cuda {
namespace {

using Bytes = std::vector<uint8_t>;

class QueuedWork final : public c10d::Work {
 public:
  explicit QueuedWork(std::function<void()> finish) : finish_(std::move(finish)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    run_or_record(finish_);
    return true;
  }

 private:
  std::function<void()> finish_;
};

class StoreCollectives final : public c10d::Backend {
 public:
  using Work = c10::intrusive_ptr<c10d::Work>;

  explicit StoreCollectives(const GroupSetup& setup)
      : Backend(setup.rank, setup.size), store_(*setup.store) {}

  Work allreduce(std::vector<at::Tensor>& tensors,
                 const c10d::AllreduceOptions& /*options*/) override {
    return exchange(tensors[0], tensors[0], sum_of);
  }

  Work _allgather_base(at::Tensor& all, at::Tensor& mine,
                       const c10d::AllgatherOptions& /*options*/) override {
    return exchange(mine, all, [](const at::Tensor& by_rank) { return by_rank.flatten(); });
  }

  Work _reduce_scatter_base(at::Tensor& mine, at::Tensor& all,
                            const c10d::ReduceScatterOptions& /*options*/) override {
    return exchange(all, mine, [this](const at::Tensor& by_rank) {
      return sum_of(by_rank).view({size_, -1})[rank_];
    });
  }

  Work alltoall_base(at::Tensor& incoming, at::Tensor& outgoing, std::vector<int64_t>& receives,
                     std::vector<int64_t>& sends,
                     const c10d::AllToAllOptions& /*options*/) override {
    const std::vector<at::Tensor> sent = outgoing.split_with_sizes(sends);
    const std::vector<at::Tensor> received = incoming.split_with_sizes(receives);
    std::vector<Work> arrivals;
    received[rank_].copy_(sent[rank_]);
    for (int rank = 0; rank < size_; ++rank) {
      if (std::vector part{sent[rank]}; rank != rank_ && sends[rank] > 0) {
        send(part, rank, 0);
      }
      if (std::vector part{received[rank]}; rank != rank_ && receives[rank] > 0) {
        arrivals.push_back(recv(part, rank, 0));
      }
    }
    return c10::make_intrusive<QueuedWork>([arrivals] {
      for (const Work& arrival : arrivals) {
        arrival->wait();
      }
    });
  }

  Work send(std::vector<at::Tensor>& tensors, int to, int /*tag*/) override {
    store_->set(next_key(std::format("{} to {}", rank_, to)), bytes_of(tensors[0]));
    return c10::make_intrusive<QueuedWork>([] {});
  }

  Work recv(std::vector<at::Tensor>& tensors, int from, int /*tag*/) override {
    return c10::make_intrusive<QueuedWork>(
        [this, target = tensors[0], key = next_key(std::format("{} to {}", from, rank_))] {
          std::memcpy(target.data_ptr(), await(key).data(), target.nbytes());
          store_->deleteKey(key);
        });
  }

  void abort() override { is_aborted_ = true; }

 private:
  static at::Tensor sum_of(const at::Tensor& by_rank) {
    return by_rank.sum(0, false, by_rank.scalar_type());
  }

  static Bytes bytes_of(const at::Tensor& tensor) {
    const auto* const data = static_cast<const uint8_t*>(tensor.const_data_ptr());
    return {data, data + tensor.nbytes()};
  }

  std::string next_key(const std::string& series) {
    return std::format("{}/{}", series, counts_[series]++);
  }

  Bytes await(const std::string& key) {
    while (!store_->check({key})) {
      if (is_aborted_) {
        throw std::runtime_error("the group was aborted");
      }
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    return store_->get(key);
  }

  /// The result is `combine` of all workers' sources, as the rows of a matrix.
  Work exchange(const at::Tensor& source, const at::Tensor& result,
                const std::function<at::Tensor(const at::Tensor&)>& combine) {
    const auto key = std::make_shared<std::string>();
    const auto recording = static_cast<uint8_t>(number_of_recording());
    const at::Tensor mine = at_its_address(source);
    run_or_record([=, this] {
      *key = next_key("all");
      Bytes message = bytes_of(mine);
      message.push_back(recording);
      store_->set(std::format("{}/{}", *key, rank_), message);
    });
    return c10::make_intrusive<QueuedWork>([=, this, target = at_its_address(result)] {
      const at::Tensor by_rank = mine.new_empty({size_, mine.numel()});
      for (int rank = 0; rank < size_; ++rank) {
        const Bytes message = await(std::format("{}/{}", *key, rank));
        if (message.size() != mine.nbytes() + 1 || message.back() != recording) {
          throw std::logic_error("the workers are not in the same collective of the same graph");
        }
        std::memcpy(by_rank[rank].data_ptr(), message.data(), mine.nbytes());
      }
      target.copy_(combine(by_rank));
      if (store_->add(*key, 1) == size_) {
        store_->deleteKey(*key);
        for (int rank = 0; rank < size_; ++rank) {
          store_->deleteKey(std::format("{}/{}", *key, rank));
        }
      }
    });
  }

  c10::intrusive_ptr<c10d::Store> store_;
  std::map<std::string, int64_t> counts_;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect_through_store(const GroupSetup& setup) {
  return c10::make_intrusive<StoreCollectives>(setup);
}

}  // namespace trainer::cuda
