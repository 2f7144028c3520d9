#include "launch/linked_world.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <thread>

#include <trainer/api/error.h>
#include <trainer/api/tensor/group.h>

#include "observe/events.h"

namespace trainer {
namespace {

/// Answers each ticket that has been drawn, some perhaps by workers long dead, until all are in.
std::string hand_out_generation(Store& store, int workers, double seconds) {
  const std::string generation = std::to_string(store.add("generations", 1));
  const Stopwatch waiting;
  int64_t answered = 0;
  while (store.add("informed/" + generation, 0) < workers - 1 && waiting.seconds() < seconds) {
    for (const int64_t drawn = store.add("tickets", 0); answered < drawn;) {
      store.set(std::format("answer/{}", ++answered), generation);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return generation;
}

std::string ask_for_generation(Store& store) {
  const std::string generation = store.get(std::format("answer/{}", store.add("tickets", 1)));
  store.add("informed/" + generation, 1);
  return generation;
}

/// torchrun keeps its store when it starts the workers anew, and its count of restarts can differ
/// between hosts. So rank 0 draws a number, and tells it only to those who ask afterwards.
int64_t fresh_generation(const Link::Setup& setup) {
  const auto generation =
      std::make_shared<Link>(setup)->ask(setup.timeout_seconds + 1, [setup](Store& store) {
        return setup.rank == 0 ? hand_out_generation(store, setup.size, setup.timeout_seconds)
                               : ask_for_generation(store);
      });
  if (!generation) {
    throw Error(std::format(
        "rank {}: no word from rank 0 through torchrun's store at {} within mesh.timeout_seconds "
        "({} s); see the log of the first host",
        setup.rank, setup.store.text(), setup.timeout_seconds));
  }
  return std::stoll(*generation);
}

}  // namespace

LinkedWorld::LinkedWorld(const WorkerRole& role, double timeout_seconds)
    : role_(role), seats_(role.workers) {
  connect_to_store(timeout_seconds, 0);
}

LinkedWorld::LinkedWorld(const WorkerRole& role, double timeout_seconds,
                         const elastic::Formation& formation)
    : role_(role), seats_(role.workers) {
  role_.rank =
      static_cast<int>(std::ranges::find(formation.seats, role.rank) - formation.seats.begin());
  role_.workers = static_cast<int>(formation.seats.size());
  connect_to_store(timeout_seconds, formation.generation);
}

LinkedWorld::~LinkedWorld() {
  link_->close();
  std::thread([link = link_, groups = std::move(groups_)]() mutable { groups.reset(); }).detach();
}

void LinkedWorld::connect_to_store(double timeout_seconds, int64_t generation) {
  const WorkerRole& role = role_;
  allow_many_sockets();
  const bool one_host = role.local_workers == seats_;
  if (serves_store()) {
    serve_store(listen_at(role.store, !one_host));
  }
  const Route route = reach(role.store, timeout_seconds);
  Link::Setup setup{.store = route.to,
                    .generation = generation,
                    .rank = role.rank,
                    .size = role.workers,
                    .timeout_seconds = timeout_seconds,
                    .is_elastic = role.is_elastic()};
  if (role.store_owner == WorkerRole::StoreOwner::torchrun) {
    setup.generation = fresh_generation(setup);
  }
  link_ = Link::open(setup);
  groups_ = std::make_unique<Groups>(link_, role.rank, one_host ? loopback : route.from);
}

std::vector<std::string> LinkedWorld::exchange(std::string_view key, std::string message) {
  return link_->exchange(key, message);
}

std::vector<std::string> LinkedWorld::exchange_among(const std::vector<int>& ranks,
                                                     std::string_view key, std::string message) {
  return link_->exchange_among(ranks, key, message);
}

std::unique_ptr<Group> LinkedWorld::connect(const std::string& name, const std::vector<int>& ranks,
                                            Collectives* collectives) {
  return groups_->connect(name, ranks, collectives);
}

void LinkedWorld::finish() {
  exchange("the end", "");
  groups_->shut_down();
}

void LinkedWorld::leave() {
  if (role_.store_owner == WorkerRole::StoreOwner::rank_0) {
    link_->leave(serves_store());
  }
}

bool LinkedWorld::serves_store() const {
  return role_.store_owner == WorkerRole::StoreOwner::rank_0 && role_.rank == 0;
}

}  // namespace trainer
