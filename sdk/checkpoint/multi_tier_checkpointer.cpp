#include <trainer/sdk/checkpoint/multi_tier_checkpointer.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <random>
#include <thread>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/host_part.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/url.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Within the local tier's folder.
constexpr std::string_view outgoing = "to-peer";
constexpr std::string_view incoming = "from-peer";

constexpr std::chrono::hours longest_backup{1};

Options& with_backup_period(Options& options) {
  if (options.has("backup_seconds")) {
    if (options.has("every_seconds") &&
        options.value("every_seconds") != options.value("backup_seconds")) {
      options.refuse("every_seconds", "checkpoint.backup_seconds replaces it; give only one");
    }
    options.resolve("every_seconds", options.value("backup_seconds"));
  }
  return options;
}

Value start_id_in(const CheckpointReader& reader) {
  return value_at(reader.scalars(), {"run", "start_id"});
}

}  // namespace

void MultiTierCheckpointer::declare_options(Options& options) {
  EmergencyCheckpointer::declare_options(options);
  options
      .declare("backup_seconds", OptionType::real,
               "Back up a local checkpoint once the last backup is this old")
      .above(0)
      .by_default_from("every_seconds, which it replaces")
      .on_resume(OnResume::harmless);
}

MultiTierCheckpointer::MultiTierCheckpointer(Options& options,
                                             std::unique_ptr<CheckpointFormat> format)
    : EmergencyCheckpointer(with_backup_period(options), std::move(format)) {
  if (options.has("dir") && is_bucket_url(options.string("dir"))) {
    options.refuse("dir",
                   "the replicators need a mounted folder; use --ckpt=emergency for a bucket");
  }
}

MultiTierCheckpointer::~MultiTierCheckpointer() {
  EmergencyCheckpointer::wait_durable();  // Their threads use what this class adds.
}

void* MultiTierCheckpointer::query(std::string_view asked) noexcept {
  return asked == Replicated::id ? static_cast<Replicated*>(this) : nullptr;
}

BackupDesk MultiTierCheckpointer::desk() const {
  return {local_folder(), persistent_folder()};
}

Briefing MultiTierCheckpointer::briefing() const {
  Briefing briefing{.outgoing = local_folder() / outgoing, .incoming = local_folder() / incoming};
  put_text(briefing.backups, local_folder().native());
  put_text(briefing.backups, persistent_folder().native());
  return briefing;
}

bool MultiTierCheckpointer::back_up(const std::string& backups) const {
  ByteReader note(backups, "a worker's briefing");
  const BackupDesk folders{note.text(), note.text()};
  return folders.serve(format());
}

std::vector<StoredCheckpoint> MultiTierCheckpointer::list(const fs::path& run_dir,
                                                          const std::string& run_id) const {
  std::vector<StoredCheckpoint> found = EmergencyCheckpointer::list(run_dir, run_id);
  const std::optional<fs::path> folder = find_local_folder(run_dir, run_id);
  for (const StoredCheckpoint& copy : folder ? Tier(local_tier, *folder / incoming, format()).list()
                                             : std::vector<StoredCheckpoint>()) {
    if (std::ranges::none_of(found, [&](const auto& own) {
          return own.step == copy.step && own.tier == local_tier;
        })) {
      found.push_back(copy);
    }
  }
  std::ranges::stable_sort(found, {}, &StoredCheckpoint::step);
  return found;
}

std::unique_ptr<CheckpointReader> MultiTierCheckpointer::open(const fs::path& path) const {
  std::vector<std::unique_ptr<CheckpointReader>> parts;
  parts.push_back(format().open(path));
  if (!parts.front() || !is_host_part(parts.front()->scalars())) {
    return with_base(std::move(parts.front()), path);
  }
  try {
    auto copy = format().open(path.parent_path() / incoming / path.filename());
    if (copy && start_id_in(*copy) == start_id_in(*parts.front())) {
      parts.push_back(std::move(copy));
    }
  } catch (const Damage& damage) {
    log::warning(std::format("skipping a copy from another host: {}", damage.what()));
  }
  return with_base(unite_parts(std::move(parts), Parts::some), path);
}

SaveMemory MultiTierCheckpointer::memory_for(const SaveSizes& sizes) const {
  SaveSizes only_local = sizes;
  only_local.own = only_local.constant = stores_frozen_once() ? sizes.constant : 0;
  only_local.offloaded = 0;
  SaveMemory memory = EmergencyCheckpointer::memory_for(only_local);
  // A step that is being backed up stays, and so does the copy of another host's part.
  memory.ram_disk += memory.ram_disk > 0 ? 2 * local_bytes(sizes) : 0;
  return memory;
}

void MultiTierCheckpointer::start(const std::optional<StoredCheckpoint>& restored) {
  wait_durable();
  first_step_ = restored ? restored->step : 0;
  copied_step_ = copying_step_ =
      restored && restored->tier == local_tier ? std::optional(first_step_) : std::nullopt;
  if (local().team().leads()) {
    desk().withdraw_after(restored ? std::optional(first_step_) : std::nullopt);
    remove_if_possible(local_folder() / outgoing);
  }
  EmergencyCheckpointer::start(restored);
}

TierSet MultiTierCheckpointer::due(const SaveMoment& moment) {
  const TierSet tiers = EmergencyCheckpointer::due(moment);
  const bool may_stall =
      moment.finished || moment.preempted || moment.requested || must_save(moment.step);
  return is_saving_persistently() && !may_stall ? tiers & ~persistent_bit : tiers;
}

std::vector<SaveStart> MultiTierCheckpointer::save(const SaveRequest& request) {
  SaveRequest widened = request;
  if ((request.tiers & persistent_bit) != 0) {
    widened.tiers |= local_bit;
    const std::scoped_lock lock(mutex_);
    Wish& wish = wishes_[request.step] = {.is_restored_step = request.step <= first_step_,
                                          .is_last = request.is_last};
    latest_order_ = wish.placed.get_future();
  }
  return EmergencyCheckpointer::save(widened);
}

std::function<void(Save&)> MultiTierCheckpointer::work_for(const SaveRequest& request) {
  return [this, order = latest_order_, is_last = request.is_last](Save& save) {
    save.release_arrays();
    // A failure in the local tier does not end a run, since the next backup may succeed.
    save.outcome.is_tolerable = !is_last;
    const BackupOrder placed = order.get();
    try {
      await_backup(placed, save);
    } catch (const FileError&) {
      throw;
    } catch (const Error&) {
      save.outcome.is_tolerable = false;
      throw;
    }
  };
}

// The workers synchronise regularly, so that a lost worker ends the wait and no collective call
// outlasts its deadline.
void MultiTierCheckpointer::await_backup(const BackupOrder& order, Save& save) {
  Team& team = claimed_tier().team();
  const auto began = std::chrono::steady_clock::now();
  std::optional<Commit> commit;
  team.together([&] {
    do {
      withdraw_if_folder_is_lost(order);
      for (int polls = 0; team.leads() && polls < 20 && !(commit = desk().take_result(order));
           ++polls) {
        std::this_thread::sleep_for(10ms);
      }
      if (std::chrono::steady_clock::now() - began > longest_backup) {
        throw Error("the replicators have not backed it up within an hour; check for a hung disk");
      }
    } while (team.broadcast(commit ? "committed" : "").empty());
  });
  save.note_commit({save.outcome.checkpoint.path, commit ? commit->bytes : 0});
}

void MultiTierCheckpointer::withdraw_if_folder_is_lost(const BackupOrder& order) {
  try {
    claimed_tier().require_own_folder();
  } catch (const Error&) {
    desk().withdraw_after(order.step - 1);
    throw;
  }
}

bool MultiTierCheckpointer::are_copies_done() {
  bool are_done = false;
  everyone().together([&] {
    const bool is_busy = local().team().leads() && !list_folder(local_folder() / outgoing).empty();
    are_done = std::ranges::count(everyone().exchange(is_busy ? "busy" : ""), "busy") == 0;
  });
  return are_done;
}

void MultiTierCheckpointer::save_locally(Save& save) {
  const int64_t step = save.outcome.checkpoint.step;
  std::unique_lock lock(mutex_);
  auto wish = wishes_.extract(step);
  lock.unlock();
  try {
    save.outcome.is_tolerable = true;
    if (wish && wish.mapped().is_restored_step) {
      everyone().together([&] { local().rewind_to(step - 1); });
    }
    // Steps that pass during a copy are not copied, so all hosts' copies are of the same steps.
    const bool copies = are_copies_done();
    if (copies) {
      copied_step_ = copying_step_;
    }
    EmergencyCheckpointer::save_locally(save);
    const BackupOrder order =
        hand_over(save, !wish.empty(), copies && !(wish && wish.mapped().is_last));
    if (wish) {
      wish.mapped().placed.set_value(order);
    }
  } catch (...) {
    if (wish) {
      wish.mapped().placed.set_exception(std::current_exception());
    }
    throw;
  }
}

BackupOrder MultiTierCheckpointer::hand_over(const Save& save, bool backs_up, bool copies) {
  const StoredCheckpoint& checkpoint = save.outcome.checkpoint;
  const bool leads_host = local().team().leads();
  BackupOrder order{.step = checkpoint.step};
  everyone().together([&] {
    order.ticket = std::stoul(everyone().broadcast(std::to_string(std::random_device()())));
    const std::vector<std::string> hosts =
        everyone().exchange(!leads_host                        ? ""
                            : is_host_part(save.state.scalars) ? "part"
                                                               : "whole");
    const auto hosts_before = [&](int rank) {
      return static_cast<int>(rank - std::count(hosts.begin(), hosts.begin() + rank, ""));
    };
    // If the folder is lost, `await_backup` says so.
    const bool may_back_up =
        everyone()
            .broadcast(backs_up && everyone().leads() && !claimed_tier().is_own_folder() ? "lost"
                                                                                         : "")
            .empty();
    order.host = hosts_before(everyone().rank());
    order.hosts = hosts.front() == "whole" ? 1 : hosts_before(everyone().workers());
    if (leads_host && backs_up && order.host < order.hosts && may_back_up) {
      desk().place(order, checkpoint.path);
    }
    // Hosts that each hold the whole state have each other's copies already.
    if (copies && std::ranges::count(hosts, "part") > 0) {
      copying_step_ = checkpoint.step;
      if (leads_host) {
        link_tree(checkpoint.path, local_folder() / outgoing / checkpoint.path.filename());
      }
    }
  });
  return order;
}

std::set<int64_t> MultiTierCheckpointer::more_local_steps() const {
  std::set<int64_t> steps;
  for (const std::optional<int64_t>& step : {copied_step_, copying_step_}) {
    if (step) {
      steps.insert(*step);
    }
  }
  return steps;
}

}  // namespace trainer::sdk
