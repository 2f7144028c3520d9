#include "world/groups.h"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <thread>
#include <utility>

#include <trainer/api/error.h>

#include "net/sockets.h"
#include "world/c10d_store.h"
#include "world/channel_groups.h"

namespace trainer {
namespace {

/// The result has a version counter of its own, so that a write does not break the backward pass of
/// another view of the same buffer.
at::Tensor flat(const at::Tensor& tensor) {
  return tensor.variable_data().view(-1);
}

/// Checks and flattens what another group gets, and counts what that would send as rings.
class CountingGroup final : public Group {
 public:
  CountingGroup(std::unique_ptr<Group> group, std::atomic<size_t>& bytes_sent)
      : group_(std::move(group)), bytes_sent_(&bytes_sent) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  Wait begin_sum(const at::Tensor& values) override {
    *bytes_sent_ += 2 * values.nbytes() * others() / size();
    return group_->begin_sum(flat(values));
  }

  Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) override {
    check_parts(mine, all);
    *bytes_sent_ += mine.nbytes() * others();
    return group_->begin_gather(flat(mine), flat(all));
  }

  Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) override {
    check_parts(mine, all);
    *bytes_sent_ += mine.nbytes() * others();
    return group_->begin_scatter_sum(flat(all), flat(mine));
  }

  Wait begin_all_to_all(const Parts& outgoing, const Parts& incoming) override {
    *bytes_sent_ +=
        (outgoing.all.numel() - outgoing.lengths.at(rank())) * outgoing.all.element_size();
    return group_->begin_all_to_all({flat(outgoing.all), outgoing.lengths},
                                    {flat(incoming.all), incoming.lengths});
  }

  Wait begin_send(const at::Tensor& values, int to) override {
    *bytes_sent_ += values.nbytes();
    return group_->begin_send(flat(values), to);
  }

  Wait begin_receive(const at::Tensor& values, int from) override {
    return group_->begin_receive(flat(values), from);
  }

 private:
  size_t others() const { return size() - 1; }

  void check_parts(const at::Tensor& mine, const at::Tensor& all) const {
    if (all.numel() != mine.numel() * size() || all.scalar_type() != mine.scalar_type()) {
      throw std::invalid_argument(
          std::format("{} elements of {} are not {} parts of {} elements of {}", all.numel(),
                      c10::toString(all.scalar_type()), size(), mine.numel(),
                      c10::toString(mine.scalar_type())));
    }
  }

  std::unique_ptr<Group> group_;
  std::atomic<size_t>* bytes_sent_;
};

/// The name is short, however many ranks there are.
std::string folder_for(const std::string& name, const std::vector<int>& ranks) {
  uint64_t hash = 0;
  for (const int rank : ranks) {
    hash = (hash * 0x100000001b3U) + rank + 1;
  }
  return std::format("/groups/{}/{}-{}-{:x}", name, ranks.front(), ranks.size(), hash);
}

}  // namespace

Groups::Groups(std::shared_ptr<StoreClient> client, int rank, std::string address)
    : client_(std::move(client)), rank_(rank), address_(std::move(address)) {}

std::unique_ptr<Group> Groups::connect(const std::string& name, const std::vector<int>& ranks,
                                       Collectives* collectives) {
  const auto me = std::ranges::find(ranks, rank_);
  if (me == ranks.end() || ranks.size() < 2) {
    throw std::invalid_argument(
        std::format("the group '{}' needs rank {} and at least one more", name, rank_));
  }
  const auto store = std::make_shared<c10::intrusive_ptr<c10d::Store>>();
  const auto outer_host = std::make_shared<std::string>();
  client_->wait_for_workers(name, [&] {
    client_->run([client = client_, store, outer_host, folder = folder_for(name, ranks)] {
      Store keys = client->connect(folder);
      *outer_host = keys.outer_host();
      *store = as_c10d_store(std::move(keys));
      (*store)->setTimeout(timeout_of(*client));
    });
  });
  if (is_loopback(address_) && !outer_host->empty()) {
    address_ = *outer_host;
  }
  const std::string interface = interface_with(address_);
  const GroupSetup setup{.store = store.get(),
                         .rank = static_cast<int>(me - ranks.begin()),
                         .size = static_cast<int>(ranks.size()),
                         .timeout = timeout_of(*client_),
                         .network_interface = interface};

  const auto backend = std::make_shared<c10::intrusive_ptr<c10d::Backend>>();
  bool is_gloo = false;
  client_->wait_for_workers(name, [&] {
    // This must run on this thread, because a backend's device is chosen per thread.
    try {
      *backend = collectives != nullptr ? collectives->connect(setup) : nullptr;
      is_gloo = !*backend;
      if (is_gloo) {
        client_->run([backend, store, setup, address = address_] {
          *backend = connect_gloo(setup, address);
        });
      }
    } catch (const Refusal& refusal) {
      client_->fail({.reason = refusal.what(), .rank = rank_, .refused = true});
    }
  });

  const auto channel = std::make_shared<Channel>(
      name, *backend, is_gloo ? Channel::Waiter::host : Channel::Waiter::device, *client_);
  channels_.push_back(channel);
  client_->on_failure([channel](const Failure& failure) {
    channel->cancel();
    if (failure.is_passing) {
      std::thread([channel] { channel->abort(); }).detach();
    }
  });
  if (!is_gloo) {
    client_->watch_group(name, [watched = std::weak_ptr(channel)] {
      const std::shared_ptr<Channel> open = watched.lock();
      return open ? open->trouble() : "";
    });
  }
  std::unique_ptr<Group> group = is_gloo ? gloo_group(*channel) : device_group(*channel);
  if (is_gloo) {
    group->sum(at::zeros({1}));  // No worker continues, and perhaps ends, while another connects.
  }
  return std::make_unique<CountingGroup>(std::move(group), bytes_sent_);
}

void Groups::shut_down() {
  for (const auto& channel : channels_) {
    channel->shut_down();
  }
}

}  // namespace trainer
