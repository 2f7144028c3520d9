#include "launch/replicator.h"

#include <chrono>
#include <format>
#include <future>
#include <mutex>
#include <optional>
#include <random>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "launch/peer_copy.h"
#include "world/replication.h"

namespace trainer {
namespace {

std::string address_key(int node_rank) {
  return std::format("address/{}", node_rank);
}

/// The hosts form a ring, in which each copies to the next.
void copy_between_hosts(const LauncherRole& role, const Address& store_address, Store& store,
                        const Briefing& briefing) {
  const Route route = reach(store_address, 10);
  const Listener listener = listen_at(route.own_address(role.rendezvous));
  std::random_device entropy;
  // Keeps out a host of an earlier run, which has the same secret and may have this port noted.
  const std::string word = std::format("{:08x}{:08x}", entropy(), entropy());
  store.set(address_key(role.node_rank), word + listener.address.text());
  std::thread([=] { receive_copies(listener, word, briefing.incoming); }).detach();

  const int peer = (role.node_rank + 1) % role.nodes;
  repeat_until_stopped(
      {}, std::format("local checkpoints are not reaching node rank {}", peer), [&] {
        return send_copies(briefing.outgoing, [&]() -> std::optional<Peer> {
          const std::string found = store.peek(address_key(peer));
          const auto address = Address::parse(found.substr(std::min(word.size(), found.size())));
          return address ? std::optional(
                               Peer{route.seen_from_here(*address), found.substr(0, word.size())})
                         : std::nullopt;
        });
      });
}

}  // namespace

struct Replicator::Shared {
  std::mutex mutex;
  std::optional<Backups> backups;
};

Replicator::Replicator(const LauncherRole& role, const Address& store,
                       std::function<Checkpointer&()> create)
    : shared_(std::make_shared<Shared>()) {
  std::thread([role, store, shared = shared_, create = std::move(create)] {
    try {
      Store keys(store, replicators_prefix);
      const Briefing briefing = await_briefing(keys, role.node_rank);
      if (const Replicated* checkpointer = create().as<Replicated>()) {
        const std::scoped_lock lock(shared->mutex);
        shared->backups.emplace(*checkpointer, briefing.backups);
      }
      if (role.nodes > 1) {
        copy_between_hosts(role, store, keys, briefing);
      }
    } catch (const Error& error) {
      log::warning(std::format("the replicator has ended: {}", error.what()));
    } catch (const std::exception& error) {
      log::debug(error.what());  // The store is gone, and the run with it.
    }
  }).detach();
}

void Replicator::finish(double seconds) {
  std::packaged_task<void()> task([shared = shared_] {
    const std::scoped_lock lock(shared->mutex);
    shared->backups.reset();
  });
  const std::future<void> finished = task.get_future();
  std::thread(std::move(task)).detach();
  finished.wait_for(std::chrono::duration<double>(seconds));
}

}  // namespace trainer
