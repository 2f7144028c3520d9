#include "launch/replicator.h"

#include <chrono>
#include <format>
#include <future>
#include <mutex>
#include <optional>
#include <random>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

#include "launch/peer_copy.h"
#include "launch/store.h"

namespace trainer {
namespace {

constexpr const char* replicators_prefix = "trainer/replicators";
constexpr std::chrono::milliseconds pause{20};

std::string briefing_key(int node_rank) {
  return std::format("briefing/{}", node_rank);
}

std::string address_key(int node_rank) {
  return std::format("address/{}", node_rank);
}

Briefing await_briefing(Store& store, int node_rank) {
  const std::string bytes = store.get(briefing_key(node_rank));
  sdk::ByteReader note(bytes, "a worker's briefing");
  return {.outgoing = note.text(), .incoming = note.text(), .backups = std::string(note.text())};
}

/// Calls `pass` again and again, and warns of a failure only when the pass before had none.
void repeat(const std::stop_token& stop, std::string_view trouble,
            const std::function<bool()>& pass) {
  bool is_failing = false;
  for (bool is_last = false; !is_last; std::this_thread::sleep_for(pause)) {
    is_last = stop.stop_requested();
    try {
      is_failing = !pass() && is_failing;
    } catch (const std::exception& error) {
      if (!std::exchange(is_failing, true)) {
        log::warning(std::format("{}: {}", trouble, error.what()));
      }
    }
  }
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
  repeat({}, std::format("local checkpoints are not reaching node rank {}", peer), [&] {
    return send_copies(briefing.outgoing, [&]() -> std::optional<Peer> {
      const std::string found = store.peek(address_key(peer));
      const auto address = Address::parse(found.substr(std::min(word.size(), found.size())));
      return address
                 ? std::optional(Peer{route.seen_from_here(*address), found.substr(0, word.size())})
                 : std::nullopt;
    });
  });
}

}  // namespace

Backups::Backups(const Replicated& checkpointer, std::string briefing)
    : thread_([&checkpointer, briefing = std::move(briefing)](const std::stop_token& stop) {
        repeat(stop, "a backup has failed", [&] { return checkpointer.back_up(briefing); });
      }) {}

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

void check_replicator(const WorkerRole& role, Checkpointer* checkpointer) {
  if (checkpointer != nullptr && checkpointer->as<Replicated>() != nullptr && role.workers > 1 &&
      !role.has_launcher()) {
    throw Refusal(
        "this checkpoint.name needs the replicator in a launcher; start the workers with "
        "--workers");
  }
}

std::unique_ptr<Backups> start_replication(const WorkerRole& role, Checkpointer& checkpointer) {
  const Replicated* replicated = checkpointer.as<Replicated>();
  if (replicated == nullptr) {
    return nullptr;
  }
  const Briefing briefing = replicated->briefing();
  if (!role.has_launcher()) {
    return std::make_unique<Backups>(*replicated, briefing.backups);
  }
  std::string bytes;
  sdk::put_text(bytes, briefing.outgoing.native());
  sdk::put_text(bytes, briefing.incoming.native());
  sdk::put_text(bytes, briefing.backups);
  Store store(role.store, replicators_prefix);
  store.replace(briefing_key(role.rank / role.local_workers), "", bytes);
  return nullptr;
}

}  // namespace trainer
