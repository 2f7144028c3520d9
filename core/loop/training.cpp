#include "loop/training.h"

#include <unistd.h>

#include <format>
#include <memory>
#include <optional>

#include <trainer/api/log.h>
#include <trainer/sdk/io/streamed_file.h>

#include "launch/replicator.h"
#include "loop/divergence.h"
#include "loop/network.h"
#include "loop/row_plan.h"
#include "loop/run_folder.h"
#include "loop/same_everywhere.h"
#include "loop/save_signal.h"
#include "restore/init_from.h"
#include "restore/option_changes.h"
#include "restore/resume.h"
#include "restore/stray_checkpoints.h"

namespace trainer {
namespace {

std::string describe_data(const Dataset* data) {
  return data != nullptr ? "the fingerprint " + data->fingerprint() : "none";
}

class Training {
 public:
  /// Everything that can be refused, and nothing that writes.
  Training(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
           Worker& worker, Course& course)
      : assembly_(assembly),
        configuration_(assembly.configuration()),
        worker_(worker),
        world_(assembly.world()),
        course_(course),
        stop_(course.stop ? *course.stop : course.stop.emplace(configuration_.core("run"), worker)),
        folder_(configuration_.core("run").string("dir"), world_),
        resume_(assembly, folder_, course.snapshots),
        journal_(assembly, course.recent_lines) {
    check_replicator(worker.role(), assembly.checkpointer());
    if (worker_.leads() && !course.formation.has_begun) {
      check_no_checkpoint_is_missed(resume_, folder_, catalog);
      check_no_checkpoint_is_taken(resume_, folder_, catalog);
    }
    assembly_.declare(resume_.saved() != nullptr ? resume_.saved()->settings : Settings());
    require_same_options(world_, configuration_);
    open_data(demo_folder);
    check_resume();
    assembly_.allocate();
    fill_state(catalog);
    identify();
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      checkpointer->claim({.run_dir = folder_.path(),
                           .run_id = identity_.id,
                           .run_began = identity_.began,
                           .state_bytes = assembly_.network().state_bytes(),
                           .coordinator = &world_,
                           .total_state_bytes = assembly_.total_state_bytes(),
                           .local_workers = world_.local_workers(),
                           .evaluates = configuration_.core("eval").integer("every") > 0});
    }
    // Nothing is written until no worker can refuse any more.
    for (const std::string& pid : world_.exchange("set up", std::to_string(getpid()))) {
      pids_.emplace_back(std::stoi(pid));
    }
  }

  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  ~Training() { worker_.set_last_words(nullptr); }

  Ending run(Logging& logging) {
    record_.config = configuration_.to_toml();
    if (worker_.leads()) {
      folder_.record(identity_, record_.config);
      journal_.open(folder_, logging);
      worker_.hear_others();
    }
    logging.set_quiet(false);
    worker_.set_last_words([this](const Failure& failure) {
      journal_.note_failure(failure, journal_.events().latest_step());
    });
    state_.emplace(assembly_, record_, course_.snapshots);
    state_->first_snapshot();
    Failure failure;
    try {
      course_.formation.has_begun ? announce_regroup() : announce_start();
      worker_.note_running(folder_.path());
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
    saver_.reset();
    journal_.note_failure(failure, record_.progress.step);
    return Ending::failed;
  }

 private:
  Ending regroup() {
    const sdk::AbandonedWrites abandoned;  // A save that is still under way can no longer commit.
    saver_.reset();
    state_.value().last_snapshot();
    return Ending::regroups;
  }

  /// A failure would cancel the save of an earlier, healthy step, so all see that through first.
  Failure fail_together(const JointFailure& joint) {
    saver_.reset();
    try {
      world_.exchange("joint failure", "");
    } catch (const Error& error) {
      log::debug(error.what());  // That failure came first, and is the one returned below.
    }
    return worker_.fail({.reason = joint.what(),
                         .rank = world_.workers() == 1 ? std::optional(0) : std::nullopt,
                         .tensor = joint.tensor()});
  }

  void open_data(const std::filesystem::path& demo_folder) {
    const DataSetup setup = assembly_.data_setup(demo_folder);
    training_ = assembly_.data().open_training(setup);
    held_out_ = assembly_.data().open_evaluation(setup);
    record_.data_fingerprint = training_->fingerprint();
    record_.evaluation_fingerprint = held_out_ ? held_out_->fingerprint() : "";
    require_same_files(world_, "training data", describe_data(training_.get()));
    require_same_files(world_, "evaluation data", describe_data(held_out_.get()));
    const Options& eval = configuration_.core("eval");
    const auto refuse_if = [&](bool asked, std::string_view option) {
      if (asked && !held_out_) {
        eval.refuse(option, "no data is held out; set data.eval or data.eval_fraction");
      }
    };
    refuse_if(eval.integer("every") > 0, "every");
    refuse_if(!eval.is("batches", "all"), "batches");
  }

  void check_resume() {
    const SavedRun* saved = resume_.saved();
    if (saved == nullptr) {
      return;
    }
    if (!folder_.identity().id.empty() && folder_.identity().id != saved->record.id) {
      throw Refusal(std::format(
          "{} was saved by another run than the one in {}. Choose another checkpoint.dir, or "
          "delete {} to go on from that checkpoint",
          saved->stored.path.string(), folder_.path().string(),
          RunFolder::identity_file(folder_.path()).string()));
    }
    changes_ = check_changes(*saved, configuration_, record_.data_fingerprint);
  }

  void fill_state(Catalog& catalog) {
    const Stopwatch stopwatch;
    std::optional<FillReport> report;
    bool was_tried = false;
    while (resume_.saved() != nullptr && !(report = resume_.try_restoring())) {
      was_tried = true;
      changes_.clear();
      check_resume();
    }
    bool has_transforms = report.has_value();
    if (report) {
      const SavedRun& saved = *resume_.saved();
      record_.progress = saved.record.progress;
      record_.evaluation = saved.record.evaluation;
      origin_.emplace("restore", record_.progress.step)
          .with("tier", saved.stored.tier)
          .with("path", saved.stored.path.string())
          .with("bytes_read", report->bytes_read)
          .with("read_seconds", report->read_seconds)
          .with("bytes_received", report->bytes_received)
          .with("transfer_seconds", report->transfer_seconds);
    } else if (configuration_.core("run").has("init_from")) {
      if (was_tried) {
        assembly_.initialise();
      }
      const auto [path, states] = initialise_from_checkpoint(assembly_, record_, catalog);
      has_transforms = states.contains("transforms");
      origin_.emplace("init_from", record_.progress.step)
          .with("path", path.string())
          .with("states", Value::List(states.begin(), states.end()));
    } else {
      assembly_.initialise();
    }
    if (origin_) {
      origin_->with("seconds", stopwatch.seconds());
    }
    assembly_.start(record_.progress.step, has_transforms);
  }

  void identify() {
    identity_ = folder_.identity();
    if (identity_.id.empty()) {
      identity_ = begin_run(resume_.saved() != nullptr ? resume_.saved()->record.id : "", world_);
    }
    resume_.update(identity_);
    // The guard may have acted since the state was saved.
    if (resume_.goes_back() || identity_.guard.rollbacks < record_.progress.guard.rollbacks) {
      identity_.guard = record_.progress.guard;
    }
    record_.progress.guard = identity_.guard;
    record_.id = identity_.id;
    record_.branch = identity_.branch;
    record_.start_id = shared_random_id(world_);
  }

  void announce_start() {
    log::info("run folder: " + folder_.path().string());
    log::info("training data: " + training_->summary());
    if (held_out_) {
      log::info("evaluation data: " + held_out_->summary());
    }
    journal_.note_start(record_.progress.step, pids_, worker_.role().began);
    if (origin_) {
      journal_.events().emit(origin_->restamp());
    }
    for (const std::string& change : changes_) {
      log::info(change);
    }
    const Options& run = configuration_.core("run");
    if (!run.is("resume", "auto") && !resume_.goes_back()) {
      log::info(
          std::format("an earlier start has followed run.resume = {}, so this one does not; to "
                      "follow it again, start once without it",
                      run.value("resume").to_toml()));
    }
    if (record_.progress.step >= run.integer("steps")) {
      log::info("this run has already taken its last step; to train further, raise run.steps");
    }
  }

  void announce_regroup() {
    const std::string source = resume_.saved() != nullptr ? resume_.saved()->stored.tier : "start";
    journal_.note_regroup(record_.progress.step, course_.formation, source,
                          course_.since_formed.seconds());
    if (origin_ && source != memory_tier) {
      journal_.events().emit(origin_->restamp());
    }
  }

  void start_saving(const std::optional<StoredCheckpoint>& restored) {
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      checkpointer->start(restored);
      if (!backups_) {
        backups_ = start_replication(worker_.role(), *checkpointer);
      }
    }
    saver_.emplace(assembly_.checkpointer(), state_.value().arrays(), journal_.events(), world_);
  }

  Ending train_to_end() {
    const SavedRun* saved = resume_.saved();
    start_saving(saved != nullptr ? std::optional(saved->stored) : std::nullopt);
    const Ending ending = run_guarded_loop();
    if (ending == Ending::regroups) {
      return regroup();
    }
    stop_.lift_grace();
    if (Checkpointer* checkpointer = assembly_.checkpointer();
        checkpointer != nullptr && ending == Ending::finished) {
      checkpointer->finish();
    }
    journal_.note_end(record_.progress.step, ending == Ending::preempted, assembly_.state_digest());
    return ending;
  }

  Ending run_guarded_loop() {
    for (bool saves_at_once = false;;) {
      try {
        return run_loop({.assembly = &assembly_,
                         .training = training_.get(),
                         .held_out = held_out_.get(),
                         .record = &record_,
                         .state = &state_.value(),
                         .saver = &saver_.value(),
                         .stop = &stop_,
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

  /// Returns whether that may have set checkpoints aside.
  bool roll_back(const Divergence& divergence) {
    LiveState& state = state_.value();
    const Progress reached = record_.progress;
    saver_.reset();
    const std::optional<StoredCheckpoint> earlier =
        state.checkpoint_before_snapshots(folder_.path());
    const Rollback rollback(divergence, reached, state.snapshot_steps(),
                            earlier ? std::optional(earlier->step) : std::nullopt,
                            configuration_.core("run"));
    const int64_t step = rollback.to_step();
    earlier && earlier->step == step ? state.go_back_to(*earlier) : state.go_back_to(step);
    const int64_t first_row =
        rollback.apply_to(record_.progress, RowPlan(assembly_, reached).rows());
    identity_.begin_branch(step, true);
    identity_.guard = record_.progress.guard;
    record_.branch = identity_.branch;
    if (worker_.leads()) {
      folder_.record(identity_, record_.config);
    }
    state.snapshot();
    state.set_torn(false);
    start_saving(StoredCheckpoint{.step = step, .tier = std::string(memory_tier)});
    journal_.note_rollback(record_.progress, divergence.cause(), reached, first_row);
    return !rollback.blames_one_step();
  }

  Assembly& assembly_;
  Configuration& configuration_;
  Worker& worker_;
  World& world_;
  Course& course_;
  StopRequest& stop_;
  RunFolder folder_;
  ResumePoint resume_;
  std::unique_ptr<Dataset> training_;
  std::unique_ptr<Dataset> held_out_;
  RunIdentity identity_;
  RunRecord record_;
  std::vector<std::string> changes_;
  /// Where the state came from, unless it is new.
  std::optional<Event> origin_;
  Value::List pids_;
  Journal journal_;
  std::optional<LiveState> state_;
  std::unique_ptr<Backups> backups_;
  /// Outlives a failure until the others are told, so that it waits for no save in vain.
  std::optional<Saver> saver_;
};

}  // namespace

Ending train(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
             Worker& worker, Logging& logging, Course& course) {
  listen_for_save_signal(assembly.configuration().core("run"));
  return Training(assembly, catalog, demo_folder, worker, course).run(logging);
}

}  // namespace trainer
