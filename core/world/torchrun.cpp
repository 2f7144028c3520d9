#include "world/torchrun.h"

#include <chrono>
#include <format>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <trainer/api/error.h>

#include "net/store_server.h"
#include "observe/events.h"
#include "world/c10d_store.h"

namespace trainer {
namespace {

// torchrun keeps its store when it starts the workers anew, and its count of restarts can differ
// between hosts. So each worker draws a ticket, and rank 0 answers those that it sees drawn.

std::string answer_key(int64_t ticket) {
  return std::format("trainer/answer/{}", ticket);
}

/// Answers each ticket, some perhaps of workers long dead, until all are in.
void hand_out(c10d::Store& store, const Address& address, int workers, double seconds) {
  const std::string informed = "trainer/informed/" + address.text();
  const int64_t all_informed = store.add(informed, 0) + workers - 1;
  const Stopwatch waiting;
  int64_t answered = 0;
  while (store.add(informed, 0) < all_informed && waiting.seconds() < seconds) {
    for (const int64_t drawn = store.add("trainer/tickets", 0); answered < drawn;) {
      store.set(answer_key(++answered), address.text());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

std::optional<Address> draw_ticket(c10d::Store& store) {
  const std::string answer = store.get_to_str(answer_key(store.add("trainer/tickets", 1)));
  store.add("trainer/informed/" + answer, 1);
  return Address::parse(answer);
}

}  // namespace

Address meet_through_torchrun(const WorkerRole& role, double timeout_seconds) {
  const Route route = reach(role.store, timeout_seconds);
  std::optional<Address> served;
  if (role.rank == 0) {
    served = serve_store(role.local_workers == role.workers ? Address{private_host, 0}
                                                            : route.own_address(role.store));
  }
  // This runs on another thread, because c10d's calls keep no deadline that can be relied on.
  const std::chrono::duration<double> patience(timeout_seconds + 1);
  std::packaged_task<std::optional<Address>()> task([=]() -> std::optional<Address> {
    silence_c10d();
    try {
      const auto store = c10::make_intrusive<c10d::TCPStore>(
          route.to.host,
          c10d::TCPStoreOptions{.port = route.to.port,
                                .waitWorkers = false,
                                .timeout = std::chrono::ceil<std::chrono::milliseconds>(patience)});
      if (!served) {
        return draw_ticket(*store);
      }
      hand_out(*store, *served, role.workers, timeout_seconds);
      return served;
    } catch (const c10::Error&) {
      return std::nullopt;
    }
  });
  std::future<std::optional<Address>> answer = task.get_future();
  std::thread(std::move(task)).detach();
  const std::optional<Address> address =
      answer.wait_for(patience) == std::future_status::ready ? answer.get() : std::nullopt;
  if (!address) {
    throw Error(std::format(
        "rank {}: no word from rank 0 through torchrun's store at {} within mesh.timeout_seconds "
        "({} s); see the log of the first host",
        role.rank, route.to.text(), timeout_seconds));
  }
  return route.seen_from_here(*address);
}

}  // namespace trainer
