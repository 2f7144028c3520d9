#include <sched.h>

#include <algorithm>
#include <format>
#include <future>
#include <iostream>
#include <sstream>
#include <utility>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <trainer/api/error.h>

#include "net/environment.h"
#include "net/sockets.h"
#include "world/channel_groups.h"

namespace trainer {
namespace {

/// Returns host memory for `tensor`: the tensor itself if it is on the host already.
at::Tensor host_room_for(const at::Tensor& tensor) {
  return tensor.is_cpu() ? tensor : at::empty_like(tensor, at::kCPU);
}

void copy_unless_same(const at::Tensor& to, const at::Tensor& from) {
  if (to.const_data_ptr() != from.const_data_ptr()) {
    to.copy_(from);
  }
}

class GlooGroup final : public Group {
 public:
  explicit GlooGroup(Channel& channel) : channel_(&channel), backend_(&channel.backend()) {}

  int rank() const override { return backend_->getRank(); }
  int size() const override { return backend_->getSize(); }

  Wait begin_sum(const at::Tensor& values) override {
    // A ring takes two round trips for each member, which small sums cannot make up for.
    constexpr size_t most_without_a_ring = 64U << 10U;
    std::vector<at::Tensor> summed{values.cpu()};
    Wait finish = [values, sum = summed[0]] { copy_unless_same(values, sum); };
    if (values.nbytes() > most_without_a_ring) {
      c10d::AllreduceOptions options;
      options.timeout = channel_->timeout();
      return channel_->begin([&](Works& works) { works = {backend_->allreduce(summed, options)}; },
                             finish);
    }
    if (size() <= most_branches) {
      return begin_direct_sum(std::vector(size(), summed[0]), summed[0], values);
    }
    sum_over_tree(summed[0]);
    return finish;
  }

  // c10d's gather on Gloo copies everything twice, so the parts travel as messages.
  Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) override {
    const at::Tensor gathered = host_room_for(all);
    const std::vector<at::Tensor> parts = parts_of(gathered);
    copy_unless_same(parts[rank()], mine);
    return begin_exchange(std::vector(size(), parts[rank()]), parts,
                          [all, gathered] { copy_unless_same(all, gathered); });
  }

  // c10d's reduce-scatter on Gloo is an all-reduce, with twice the traffic.
  Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) override {
    return begin_direct_sum(parts_of(all.cpu()), host_room_for(mine), mine);
  }

  Wait begin_all_to_all(const Parts& outgoing, const Parts& incoming) override {
    const at::Tensor room = host_room_for(incoming.all);
    const std::vector<at::Tensor> sent = outgoing.all.cpu().split_with_sizes(outgoing.lengths);
    const std::vector<at::Tensor> received = room.split_with_sizes(incoming.lengths);
    received[rank()].copy_(sent[rank()]);
    return begin_exchange(sent, received,
                          [sent, room, all = incoming.all] { copy_unless_same(all, room); });
  }

  Wait begin_send(const at::Tensor& values, int to) override {
    const at::Tensor source = values.cpu();
    return channel_->begin([&](Works& works) { channel_->send(source, to, message_tag, works); },
                           [source] {});
  }

  Wait begin_receive(const at::Tensor& values, int from) override {
    const at::Tensor received = host_room_for(values);
    return channel_->begin(
        [&](Works& works) { channel_->receive(received, from, message_tag, works); },
        [values, received] { copy_unless_same(values, received); });
  }

 private:
  using Works = Channel::Works;

  static constexpr int message_tag = 0;
  static constexpr int collective_tag = 1;
  static constexpr int most_branches = 4;

  std::vector<at::Tensor> parts_of(const at::Tensor& all) const {
    return all.view({size(), all.numel() / size()}).unbind();
  }

  /// Both lists are indexed by rank. This worker's own entries are left alone.
  Wait begin_exchange(const std::vector<at::Tensor>& outgoing,
                      const std::vector<at::Tensor>& incoming, std::function<void()> finish) {
    const auto post = [&](Works& works) {
      for (int distance = 1; distance < size(); ++distance) {
        const int from = (rank() + size() - distance) % size();
        const int to = (rank() + distance) % size();
        if (incoming[from].numel() > 0) {
          channel_->receive(incoming[from], from, collective_tag, works);
        }
        if (outgoing[to].numel() > 0) {
          channel_->send(outgoing[to], to, collective_tag, works);
        }
      }
    };
    return channel_->begin(post, std::move(finish));
  }

  /// Gives each worker its entry of `outgoing`, and adds those for this one in the order of the
  /// ranks: into `sum`, which is on the host and stands for `target`.
  Wait begin_direct_sum(const std::vector<at::Tensor>& outgoing, const at::Tensor& sum,
                        const at::Tensor& target) {
    std::vector<at::Tensor> terms = at::empty({size() - 1, sum.numel()}, sum.options()).unbind();
    // This is one of the first two terms, so the first addition frees it for the running sum.
    const at::Tensor running = terms.front();
    terms.insert(terms.begin() + rank(), outgoing[rank()]);
    return begin_exchange(outgoing, terms, [terms, running, sum, target] {
      for (size_t next = 1; next < terms.size(); ++next) {
        at::Tensor result = next + 1 == terms.size() ? sum : running;
        at::add_out(result, next == 1 ? terms.front() : running, terms[next]);
      }
      copy_unless_same(target, sum);
    });
  }

  /// Sums up a tree to rank 0 and back, so no worker's traffic grows with the number of workers.
  void sum_over_tree(const at::Tensor& values) {
    const auto wait_for = [&](const std::function<void(Works&)>& post) {
      channel_->begin(post, [] {})();
    };
    const int first = (rank() * most_branches) + 1;
    const int branches = std::clamp(size() - first, 0, most_branches);
    const at::Tensor terms = values.new_empty({branches, values.numel()});
    wait_for([&](Works& works) {
      for (int branch = 0; branch < branches; ++branch) {
        channel_->receive(terms[branch], first + branch, collective_tag, works);
      }
    });
    for (int branch = 0; branch < branches; ++branch) {
      values.add_(terms[branch]);
    }
    if (const int parent = (rank() - 1) / most_branches; rank() > 0) {
      wait_for([&](Works& works) { channel_->send(values, parent, collective_tag, works); });
      wait_for([&](Works& works) { channel_->receive(values, parent, collective_tag, works); });
    }
    wait_for([&](Works& works) {
      for (int branch = 0; branch < branches; ++branch) {
        channel_->send(values, first + branch, collective_tag, works);
      }
    });
  }

  Channel* channel_;
  c10d::Backend* backend_;
};

/// Makes a device for each interface that the user lists, as PyTorch does, or one at `address`.
std::vector<std::shared_ptr<gloo::transport::Device>> gloo_devices(const std::string& address) {
  std::vector<std::shared_ptr<gloo::transport::Device>> devices;
  std::istringstream names(variable("GLOO_SOCKET_IFNAME").value_or(""));
  for (std::string name; std::getline(names, name, ',');) {
    try {
      if (!name.empty()) {
        devices.push_back(c10d::ProcessGroupGloo::createDeviceForInterface(name));
      }
    } catch (const std::exception&) {
      throw Refusal(
          std::format("GLOO_SOCKET_IFNAME names '{}', but {} has no such interface with an "
                      "address; correct the variable, or unset it",
                      name, host_name()));
    }
  }
  if (devices.empty()) {
    devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(address));
  }
  return devices;
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect_gloo(const GroupSetup& setup,
                                               const std::string& address) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(setup.timeout);
  // The device's thread spins on a lock that a sender holds, so on a busy core it must not take
  // that sender's place when it wakes. It inherits this policy from the thread that creates it.
  options->devices = std::async(std::launch::async, [&] {
                       const sched_param no_priority{};
                       sched_setscheduler(0, SCHED_BATCH, &no_priority);
                       return gloo_devices(address);
                     }).get();
  // Gloo in LibTorch 2.10 announces each group on std::cout. Our results use stdout directly.
  std::cout.setstate(std::ios::failbit);
  auto backend =
      c10::make_intrusive<ProcessGroupGloo>(*setup.store, setup.rank, setup.size, options);
  std::cout.clear();
  return backend;
}

std::unique_ptr<Group> gloo_group(Channel& channel) {
  return std::make_unique<GlooGroup>(channel);
}

}  // namespace trainer
