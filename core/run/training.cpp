#include "run/training.h"

#include <algorithm>
#include <format>
#include <iterator>
#include <memory>
#include <optional>

#include <trainer/api/log.h>
#include <trainer/api/tokenizer_files.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/file_system.h>

#include "loop/save_signal.h"
#include "plan/run_length.h"
#include "run/rollback.h"
#include "run/set_up.h"
#include "world/explain.h"
#include "world/replication.h"

namespace trainer {
namespace {

class Training {
 public:
  Training(Assembly& assembly, const Surroundings& surroundings, Worker& worker,
           ElasticState& elastic_state)
      : assembly_(assembly),
        configuration_(assembly.configuration()),
        worker_(worker),
        world_(assembly.world()),
        elastic_state_(elastic_state),
        stop_(elastic_state.stop ? *elastic_state.stop
                                 : elastic_state.stop.emplace(configuration_.core("run"), worker)),
        set_up_(assembly, surroundings, worker, elastic_state),
        record_(set_up_.record),
        journal_(assembly, elastic_state.recent_lines) {}

  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  ~Training() { worker_.set_last_words(nullptr); }

  Ending run(Logging& logging) {
    record_.config = configuration_.to_toml();
    if (worker_.leads()) {
      set_up_.folder.record(set_up_.identity, record_.config);
      if (const Tokenizer* tokenizer = assembly_.data().tokenizer()) {
        set_up_.folder.keep_tokenizer(tokenizer->files());
      }
      if (const auto* files = assembly_.data().as<TokenizerFiles>()) {
        for (const auto& [name, text] : files->amended_files()) {
          sdk::write_file_atomically(RunFolder::tokenizer_folder(set_up_.folder.path()) / name,
                                     text);
        }
      }
      journal_.open(set_up_.folder, logging);
      worker_.hear_others();
    }
    logging.set_quiet(false);
    worker_.set_last_words([this](const Failure& failure) {
      journal_.note_failure(failure, journal_.events().latest_step());
    });
    state_.emplace(assembly_, record_, elastic_state_.snapshots);
    state_->first_snapshot();
    Failure failure;
    try {
      elastic_state_.formation.has_begun ? announce_regroup() : announce_start();
      worker_.note_running(set_up_.folder.path());
      return train_to_end();
    } catch (const JointFailure& joint) {
      if (worker_.must_regroup()) {
        return regroup();
      }
      failure = fail_together(joint);
    } catch (const std::exception& error) {
      if (worker_.survives(explain(error), false)) {
        return regroup();
      }
      failure = worker_.fail(worker_.own_failure(explain(error)));
    }
    saves_.reset();
    journal_.note_failure(failure, record_.progress.step);
    return Ending::failed;
  }

 private:
  Ending regroup() {
    const sdk::AbandonedWrites abandoned;  // A save that is still under way can no longer commit.
    saves_.reset();
    state_.value().last_snapshot();
    return Ending::regroups;
  }

  /// A failure would cancel the save of an earlier, healthy step, so all workers finish it first.
  Failure fail_together(const JointFailure& joint) {
    saves_.reset();
    try {
      world_.exchange("joint failure", "");
    } catch (const Error& error) {
      log::debug(error.what());  // That failure came first, and is the one returned below.
    }
    return worker_.fail({.reason = joint.what(),
                         .rank = world_.workers() == 1 ? std::optional(0) : std::nullopt,
                         .tensor = joint.tensor()});
  }

  void announce_start() {
    journal_.note_folder(set_up_.folder);
    log::info("training data: " + set_up_.training->summary());
    if (set_up_.validation_set) {
      log::info("validation data: " + set_up_.validation_set->summary());
    }
    if (!set_up_.tasks.empty()) {
      log::info(set_up_.tasks.summary());
    }
    journal_.note_start(record_.progress.step, set_up_.pids, worker_.role().began,
                        record_.evaluation_fingerprint);
    if (set_up_.origin) {
      journal_.events().emit(set_up_.origin->restamp());
    }
    for (const std::string& change : set_up_.changes.lines) {
      log::info(change);
    }
    if (const Rewarming& rewarming = record_.rewarming;
        rewarming.updates > 0 && rewarming.from == record_.progress.updates) {
      log::info(std::format(
          "the schedule is longer now; the learning rate moves to its new curve over {} steps",
          rewarming.updates));
    }
    const Options& run = configuration_.core("run");
    if (!run.is("resume", "auto") && !set_up_.resume.goes_back()) {
      log::info(
          std::format("an earlier start already applied run.resume = {}, so this one ignores it; "
                      "to apply it again, start once without it",
                      run.value("resume").to_toml()));
    }
    if (const RunLength& length = assembly_.length();
        length.has_ended(record_.progress.step, record_.evaluation)) {
      log::info("this run has already taken its last step; to train further, " +
                length.how_to_extend(record_.progress.step));
    }
  }

  void announce_regroup() {
    const std::string source =
        set_up_.resume.saved() != nullptr ? set_up_.resume.saved()->stored.tier : "start";
    journal_.note_regroup(record_.progress.step, elastic_state_.formation, source,
                          elastic_state_.since_formed.seconds());
    if (set_up_.origin && source != memory_tier) {
      journal_.events().emit(set_up_.origin->restamp());
    }
  }

  void start_saving(const std::optional<StoredCheckpoint>& restored) {
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      checkpointer->start(restored);
      if (!backups_) {
        backups_ = start_replication(worker_.role(), *checkpointer);
      }
    }
    saves_.emplace(assembly_.checkpointer(), state_.value().arrays(), journal_.events(), world_);
  }

  Ending train_to_end() {
    const SavedRun* saved = set_up_.resume.saved();
    start_saving(saved != nullptr ? std::optional(saved->stored) : std::nullopt);
    const Ending ending = run_guarded_loop();
    if (ending == Ending::regroups) {
      return regroup();
    }
    stop_.lift_grace();
    if (Checkpointer* checkpointer = assembly_.checkpointer();
        checkpointer != nullptr && is_final(ending)) {
      checkpointer->finish();
    }
    const char* reason = ending == Ending::target ? "target" : "finished";
    journal_.note_end(record_.progress.step, is_final(ending) ? reason : "preempted",
                      assembly_.state_digest());
    return ending;
  }

  Ending run_guarded_loop() {
    // However soon a run is killed, a rollback must find a state from before its checkpoints.
    const bool saves_its_start =
        rolls_back(configuration_.core("run")) && assembly_.checkpointer() != nullptr &&
        (set_up_.resume.saved() == nullptr || !set_up_.resume.has_listed_persistent() ||
         set_up_.changes.alter_the_past);
    for (bool saves_at_once = saves_its_start;;) {
      try {
        return run_loop({.assembly = &assembly_,
                         .training = set_up_.training.get(),
                         .validation_set = set_up_.validation_set.get(),
                         .tasks = &set_up_.tasks,
                         .objective = set_up_.objective.get(),
                         .record = &record_,
                         .state = &state_.value(),
                         .saves = &saves_.value(),
                         .stop = &stop_,
                         .folder = &set_up_.folder,
                         .journal = &journal_,
                         .worker = &worker_,
                         .saves_at_once = saves_at_once});
      } catch (const Divergence& divergence) {
        if (!rolls_back(configuration_.core("run"))) {
          throw;
        }
        saves_at_once = roll_back(divergence);
      }
    }
  }

  /// Returns whether the rollback may have set checkpoints aside.
  bool roll_back(const Divergence& divergence) {
    LiveState& state = state_.value();
    const Progress reached = record_.progress;
    saves_.reset();
    const std::vector<int64_t> snapshots = state.snapshot_steps();
    const std::vector<StoredCheckpoint> older =
        state.checkpoints_before_snapshots(set_up_.folder.path());
    const Rollback rollback(divergence, reached,
                            older.empty() ? snapshots.front() : older.front().step, configuration_);
    const int64_t step = rollback.last_sound_step();
    if (step >= snapshots.front()) {
      state.go_back_to(*std::prev(std::ranges::upper_bound(snapshots, step)));
    } else {
      state.go_back_to(
          *std::prev(std::ranges::upper_bound(older, step, {}, &StoredCheckpoint::step)));
    }
    const int64_t first_row = rollback.apply_to(record_.progress, assembly_);
    set_up_.identity.begin_branch(step, true);
    set_up_.identity.guard = record_.progress.guard;
    record_.branch = set_up_.identity.branch;
    if (worker_.leads()) {
      set_up_.folder.record(set_up_.identity, record_.config);
    }
    state.snapshot();
    state.set_torn(false);
    start_saving(StoredCheckpoint{.step = step, .tier = std::string(memory_tier)});
    journal_.note_rollback(record_.progress, divergence.cause(), reached, first_row);
    return !rollback.blames_one_step() && assembly_.checkpointer() != nullptr;
  }

  Assembly& assembly_;
  Configuration& configuration_;
  Worker& worker_;
  World& world_;
  ElasticState& elastic_state_;
  StopRequest& stop_;
  SetUp set_up_;
  RunRecord& record_;
  Journal journal_;
  std::optional<LiveState> state_;
  std::unique_ptr<Backups> backups_;
  /// This outlives a failure until the others are told, so that it waits for no save in vain.
  std::optional<SaveMonitor> saves_;
};

}  // namespace

Ending train(Assembly& assembly, const Surroundings& surroundings, Worker& worker, Logging& logging,
             ElasticState& elastic_state) {
  listen_for_save_signal(assembly.configuration().core("run"));
  return Training(assembly, surroundings, worker, elastic_state).run(logging);
}

}  // namespace trainer
