#include "world/replication.h"

#include <chrono>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer {
namespace {

std::string briefing_key(int node_rank) {
  return std::format("briefing/{}", node_rank);
}

}  // namespace

void repeat_until_stopped(const std::stop_token& stop, std::string_view trouble,
                          const std::function<bool()>& pass) {
  constexpr std::chrono::milliseconds pause{20};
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

Backups::Backups(const Replicated& checkpointer, std::string briefing)
    : thread_([&checkpointer, briefing = std::move(briefing)](const std::stop_token& stop) {
        repeat_until_stopped(stop, "a backup has failed",
                             [&] { return checkpointer.back_up(briefing); });
      }) {}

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

Briefing await_briefing(Store& store, int node_rank) {
  const std::string bytes = store.get(briefing_key(node_rank));
  sdk::ByteReader note(bytes, "a worker's briefing");
  return {.outgoing = note.text(), .incoming = note.text(), .backups = std::string(note.text())};
}

}  // namespace trainer
