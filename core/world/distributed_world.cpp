#include "world/distributed_world.h"

#include <algorithm>
#include <thread>

#include <trainer/api/tensor/group.h>

#include "net/store_server.h"
#include "world/torchrun.h"

namespace trainer {

DistributedWorld::DistributedWorld(const WorkerRole& role, double timeout_seconds)
    : role_(role), seats_(role.workers) {
  connect_to_store(timeout_seconds, 0);
}

DistributedWorld::DistributedWorld(const WorkerRole& role, double timeout_seconds,
                                   const elastic::Formation& formation)
    : role_(role), seats_(role.workers) {
  role_.rank =
      static_cast<int>(std::ranges::find(formation.seats, role.rank) - formation.seats.begin());
  role_.workers = static_cast<int>(formation.seats.size());
  connect_to_store(timeout_seconds, formation.generation);
}

DistributedWorld::~DistributedWorld() {
  client_->close();
  std::thread([client = client_, groups = std::move(groups_)]() mutable {
    groups.reset();
  }).detach();
}

void DistributedWorld::connect_to_store(double timeout_seconds, int64_t generation) {
  allow_many_sockets();
  Address store = role_.store;
  if (role_.store_owner == WorkerRole::StoreOwner::torchrun) {
    store = meet_through_torchrun(role_, timeout_seconds);
  } else if (serves_store()) {
    store = serve_store(store);
  }
  const Route route = reach_store(store, timeout_seconds);
  client_ = StoreClient::open({.store = route.to,
                               .generation = generation,
                               .rank = role_.rank,
                               .size = role_.workers,
                               .timeout_seconds = timeout_seconds,
                               .is_elastic = role_.is_elastic()});
  groups_ = std::make_unique<Groups>(client_, role_.rank,
                                     role_.local_workers == seats_ ? loopback : route.from);
}

std::vector<std::string> DistributedWorld::exchange(std::string_view key, std::string message) {
  return client_->exchange(key, message);
}

std::vector<std::string> DistributedWorld::exchange_among(const std::vector<int>& ranks,
                                                          std::string_view key,
                                                          std::string message) {
  return client_->exchange_among(ranks, key, message);
}

std::unique_ptr<Group> DistributedWorld::connect(const std::string& name,
                                                 const std::vector<int>& ranks,
                                                 Collectives* collectives) {
  return groups_->connect(name, ranks, collectives);
}

void DistributedWorld::finish() {
  exchange("the end", "");
  groups_->shut_down();
}

void DistributedWorld::leave() {
  if (!role_.has_launcher()) {
    client_->leave(serves_store());
  }
}

bool DistributedWorld::serves_store() const {
  return !role_.has_launcher() && role_.rank == 0;
}

}  // namespace trainer
