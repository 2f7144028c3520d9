// `ckpt bench`: saves and restores of a run's state, with no data and no training.
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/storage/transfer.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "loop/stop_request.h"
#include "restore/fill_state.h"
#include "state/run_folder.h"
#include "state/same_everywhere.h"
#include "world/replication.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

bool remove_anywhere(const fs::path& folder) try {
  if (!sdk::is_bucket_url(folder.native())) {
    return sdk::remove_if_possible(folder);
  }
  sdk::remove_objects(sdk::BucketUrl(folder.native()));
  return true;
} catch (const Error&) {
  return false;
}

/// The benchmark's own folders, beside those of the run, whose checkpoints it must not touch.
class Scratch {
 public:
  Scratch(Configuration& configuration, const std::string& name, bool leads)
      : leads_(leads),
        run_dir_(configuration.core("run").string("dir") + '.' + name),
        created_(run_dir_) {
    Options& options = *configuration.component(Kind::checkpointer).options;
    if (options.find("dir") != nullptr && options.has("dir")) {
      checkpoint_dir_ = fs::path(options.string("dir")) / name;
      created_for_checkpoints_.emplace(checkpoint_dir_);
      options.set("dir", checkpoint_dir_.string(), "the benchmark");
    }
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() {
    for (const fs::path& folder : {run_dir_, checkpoint_dir_}) {
      if (leads_ && !folder.empty() && !remove_anywhere(folder)) {
        log::warning(folder.string() + " could not be removed; delete it");
      }
    }
  }

  const fs::path& run_dir() const { return run_dir_; }

 private:
  bool leads_;
  fs::path run_dir_;
  fs::path checkpoint_dir_;
  sdk::NewFolders created_;
  std::optional<sdk::NewFolders> created_for_checkpoints_;
};

/// Moments of zero would compress to nothing, so they become the cosine and the sine of 1000 times
/// their weight, as in MaxText's benchmark.
void fill_moments(const std::vector<StateArray>& arrays) {
  std::map<std::string, const StateArray*> weights;
  std::set<std::string> has_cosine;
  for (const StateArray& array : arrays) {
    const std::string& name = array.path.back();
    if (array.path.front() == "model") {
      weights[name] = &array;
    } else if (weights.contains(name) && array.dtype == DType::float32 &&
               array.slice == weights[name]->slice) {
      std::vector<float> values(element_count(array.slice.extent));
      array.memory->to_host(weights[name]->data, std::as_writable_bytes(std::span(values)));
      const bool is_first = has_cosine.insert(name).second;
      for (float& value : values) {
        value = is_first ? std::cos(1000 * value) : std::sin(1000 * value);
      }
      array.memory->from_host(std::as_bytes(std::span(values)), array.data);
    }
  }
}

void drop_from_page_cache(const fs::path& path) {
  if (is_regular_file(path)) {
    ::posix_fadvise(sdk::File::open(path).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }
  std::ranges::for_each(sdk::list_folder(path), drop_from_page_cache);
}

class Bench {
 public:
  Bench(Assembly& assembly, const WorkerRole& role, const fs::path& run_dir, RunRecord record)
      : assembly_(assembly),
        world_(assembly.world()),
        checkpointer_(*assembly.checkpointer()),
        record_(std::move(record)),
        state_{.arrays = assembly.state_arrays()} {
    fill_moments(state_.arrays);
    digest_ = assembly.state_digest();
    size_t bytes = 0;
    for (const StateArray& array : state_.arrays) {
      bytes += array.bytes();
    }
    buffer_.resize(bytes);
    check_replicator(role, &checkpointer_);
    checkpointer_.claim({.run_dir = run_dir,
                         .run_id = record_.id,
                         .run_began = unix_seconds(),
                         .state_bytes = bytes,
                         .coordinator = &world_,
                         .total_state_bytes = assembly.total_state_bytes(),
                         .local_workers = world_.local_workers(),
                         .evaluates = true});
    checkpointer_.start(std::nullopt);
    backups_ = start_replication(role, checkpointer_);
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  ~Bench() {
    try {
      checkpointer_.wait_durable();
      checkpointer_.finish();
    } catch (const std::exception& error) {
      log::warning(error.what());
    }
  }

  /// Saves to one tier after another, so that none slows the next.
  void run_step(int64_t step) {
    record_.progress.step = step;
    state_.scalars = collect_scalars(record_, assembly_.stateful_components());
    // One tier's save may bring another's with it.
    while (const TierSet tiers =
               checkpointer_.due({.step = step, .now = unix_seconds(), .preempted = true})) {
      for (const StoredCheckpoint& saved :
           time_save(step, TierSet{1} << static_cast<unsigned>(std::countr_zero(tiers)))) {
        time_restores(saved);
        time_plain(saved);
      }
    }
  }

  std::vector<Fields> medians() {
    std::vector<Fields> records;
    for (auto& [tier, figures] : tiers_) {
      Fields& record = records.emplace_back(
          Fields{{"tier", tier}, {"workers", world_.workers()}, {"bytes", figures.bytes}});
      for (const char* name :
           {"stall", "durable", "restore", "cold_restore", "plain_copy", "plain_write"}) {
        std::vector<double>& seconds = figures.seconds.at(name);
        std::ranges::sort(seconds);
        const double median = (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
        record.emplace_back(std::format("{}_seconds", name), std::round(median * 1e4) / 1e4);
      }
    }
    return records;
  }

 private:
  struct Figures {
    size_t bytes = 0;
    std::map<std::string, std::vector<double>> seconds;
  };

  Stopwatch begin_together() {
    world_.exchange("bench", "");
    return {};
  }

  /// Notes the time of the slowest worker.
  void note(const std::string& tier, const std::string& name, double seconds) {
    for (const std::string& theirs : world_.exchange("bench", std::to_string(seconds))) {
      seconds = std::max(seconds, std::stod(theirs));
    }
    tiers_[tier].seconds[name].push_back(seconds);
  }

  std::vector<StoredCheckpoint> time_save(int64_t step, TierSet tier) {
    const Stopwatch stopwatch = begin_together();
    checkpointer_.save({.state = &state_, .step = step, .tiers = tier});
    checkpointer_.wait_copied();
    const double stall = stopwatch.seconds();
    checkpointer_.wait_durable();
    std::vector<StoredCheckpoint> all;
    for (const SaveOutcome& outcome : checkpointer_.take_outcomes()) {
      if (!outcome.failure.empty()) {
        throw Error(outcome.failure);
      }
      const StoredCheckpoint& saved = all.emplace_back(outcome.checkpoint);
      tiers_[saved.tier].bytes = outcome.bytes;
      note(saved.tier, "stall", stall);
      note(saved.tier, "durable", outcome.durable_seconds);
    }
    return all;
  }

  void time_restores(const StoredCheckpoint& saved) {
    for (const std::string name : {"cold_restore", "restore"}) {
      std::ranges::fill(buffer_, std::byte{0});
      for (const StateArray& array : state_.arrays) {
        array.memory->from_host(std::span(buffer_).first(array.bytes()), array.data);
      }
      if (name == "cold_restore") {
        drop_from_page_cache(saved.path);
      }
      const Stopwatch stopwatch = begin_together();
      fill_state(assembly_, state_.arrays, checkpointer_.open(saved.path).get(),
                 saved.tier == persistent_tier ? Holders::all_alike : Holders::each_own);
      note(saved.tier, name, stopwatch.seconds());
      if (assembly_.state_digest() != digest_) {
        throw Error(saved.path.string() + " does not give back the state that was saved");
      }
    }
  }

  void time_plain(const StoredCheckpoint& saved) {
    Stopwatch stopwatch = begin_together();
    size_t copied = 0;
    for (const StateArray& array : state_.arrays) {
      if (!array.is_duplicate) {
        array.memory->to_host(array.data, std::span(buffer_).subspan(copied, array.bytes()));
        copied += array.bytes();
      }
    }
    note(saved.tier, "plain_copy", stopwatch.seconds());

    const fs::path path = saved.path.parent_path() / std::format("plain.{}", world_.rank());
    stopwatch = begin_together();
    sdk::write_file(path, {reinterpret_cast<const char*>(buffer_.data()), copied});
    const double seconds = stopwatch.seconds();
    sdk::remove_tree(path);
    note(saved.tier, "plain_write", seconds);
  }

  Assembly& assembly_;
  World& world_;
  Checkpointer& checkpointer_;
  std::unique_ptr<Backups> backups_;
  RunRecord record_;
  StateTree state_;
  std::string digest_;
  std::vector<std::byte> buffer_;
  std::map<std::string, Figures, std::greater<>> tiers_;
};

}  // namespace

ExitCode bench_command(const Invocation& invocation) {
  World& world = invocation.worker->world();
  Configuration configuration(training_settings(invocation), *invocation.catalog);
  require_same_options(world, configuration);
  if (configuration.component(Kind::checkpointer).factory == nullptr) {
    configuration.core("checkpoint")
        .refuse("name", "there is nothing to time; name a checkpointer");
  }
  StopRequest stop(configuration.core("run"), *invocation.worker);
  resolve_run_dir(configuration, invocation.line.operand);
  const std::string id = shared_random_id(world);
  const Scratch scratch(configuration, "bench-" + id.substr(0, 8), invocation.worker->leads());
  Assembly assembly(configuration, Purpose::training, world);
  assembly.declare({});
  assembly.allocate();
  assembly.initialise();
  assembly.start(0, false);

  std::vector<Fields> records;
  {
    Bench bench(assembly, invocation.worker->role(), scratch.run_dir(),
                {.id = id, .config = configuration.to_toml()});
    for (int step = 1; step <= invocation.line.saves.value_or(3); ++step) {
      if (std::ranges::count(world.exchange("bench", stop.arrived() ? "stop" : ""), "stop") > 0) {
        throw Error("the benchmark was stopped");
      }
      bench.run_step(step);
    }
    records = bench.medians();
  }
  print_records(records, invocation.line.json);
  return ExitCode::done;
}

}  // namespace trainer
