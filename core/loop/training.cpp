#include "loop/training.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <memory>
#include <optional>

#include <trainer/api/log.h>
#include <trainer/sdk/system/resources.h>

#include "loop/loop.h"
#include "loop/network.h"
#include "loop/run_folder.h"
#include "loop/same_everywhere.h"
#include "loop/save_signal.h"
#include "loop/setting_filter.h"
#include "observe/console_report.h"
#include "observe/metrics_file.h"
#include "restore/checkpoint_finder.h"
#include "restore/init_from.h"
#include "restore/option_changes.h"
#include "restore/resume.h"

namespace trainer {
namespace {

std::string describe_data(const Dataset* data) {
  return data != nullptr ? "the fingerprint " + data->fingerprint() : "none";
}

class Training {
 public:
  /// Everything that can be refused, and nothing that writes.
  Training(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
           Worker& worker)
      : assembly_(assembly),
        configuration_(assembly.configuration()),
        worker_(worker),
        world_(assembly.world()),
        stop_(configuration_.core("run"), worker),
        folder_(configuration_.core("run").string("dir"), world_),
        resume_(assembly, folder_) {
    if (worker_.leads()) {
      check_no_checkpoint_is_missed(catalog);
      check_no_checkpoint_is_taken(catalog);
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
      open_outputs(logging);
    }
    worker_.set_last_words(
        [this](const Failure& failure) { emit_failure(failure, events_.latest_step()); });
    announce();
    Failure failure;
    try {
      return train_to_end();
    } catch (const JointFailure& joint) {
      failure = fail_together(joint);
    } catch (const std::exception& error) {
      failure = worker_.fail(worker_.own_failure(explain(error)));
    }
    saver_.reset();
    emit_failure(failure, record_.progress.step);
    return Ending::failed;
  }

 private:
  void open_outputs(Logging& logging) {
    folder_.record(identity_, record_.config);
    logging.show_from(configuration_.core("log").string("level"));
    logging.append_to(folder_.log_file());
    worker_.hear_others();
    events_.add(std::make_unique<MetricsFile>(folder_.metrics_file()));
    events_.add(std::make_unique<ConsoleReport>(logging,
                                                configuration_.core("run").integer("steps"),
                                                configuration_.core("log").integer("every")));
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

  void emit_failure(const Failure& failure, int64_t step) {
    Event failed("failed", step);
    failed.with("reason", failure.reason);
    if (failure.rank) {
      failed.with("rank", *failure.rank);
    }
    if (!failure.tensor.empty()) {
      failed.with("tensor", failure.tensor);
    }
    events_.emit(failed);
  }

  /// Other [checkpoint] options than last time would drop steps unasked.
  void check_no_checkpoint_is_missed(Catalog& catalog) const {
    if (resume_.goes_back() || folder_.identity().id.empty()) {
      return;
    }
    std::vector<StoredCheckpoint> missed = CheckpointFinder(catalog, {}).list(folder_.path());
    std::erase_if(missed, [&](const auto& one) { return one.step <= resume_.newest_listed(); });
    if (missed.empty()) {
      return;
    }
    const std::string finding =
        std::format("the run in {} has saved {}, which these checkpoint options would not find",
                    folder_.path().string(), missed.back().path.string());
    if (resume_.newest_listed() >= 0 &&
        std::ranges::count(missed, persistent_tier, &StoredCheckpoint::tier) == 0) {
      log::warning(finding + ". It is given up; delete it to free its room");
      return;
    }
    throw Refusal(std::format(
        "{}. To go on from there, use the [checkpoint] options in {}; to give it up, name another "
        "step as run.resume, or choose another run.dir",
        finding, RunFolder::config_file(folder_.path()).string()));
  }

  /// A run may move, and leave its checkpoints behind; two folders may not share them.
  void check_no_checkpoint_is_taken(Catalog& catalog) const {
    const SavedRun* saved = resume_.saved();
    if (saved == nullptr) {
      return;
    }
    std::error_code ignored;
    for (const Setting& setting : settings_under(saved->settings, {"run.dir"})) {
      const std::filesystem::path owner = setting.value.string();
      if (!exists(RunFolder::identity_file(owner), ignored) ||
          equivalent(owner, folder_.path(), ignored)) {
        continue;
      }
      for (const StoredCheckpoint& stored : CheckpointFinder(catalog, {}).list(owner)) {
        if (equivalent(stored.path, saved->stored.path, ignored)) {
          throw Refusal(std::format(
              "{} belongs to another run, the one in {}. Choose another checkpoint.dir, or that "
              "run.dir to go on with it",
              saved->stored.path.string(), owner.string()));
        }
      }
    }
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
    record_.id = identity_.id;
    record_.branch = identity_.branch;
    record_.start_id = shared_random_id(world_);
  }

  void announce_workers() const {
    const Options& data = configuration_.core("data");
    const Options& mesh = configuration_.core("mesh");
    const bool many = world_.workers() > 1;
    if (many) {
      log::info(std::format(
          "{} workers, {} on this host; mesh: data {}, fsdp {}, tensor {}, context {}, pipeline {}",
          world_.workers(), world_.local_workers(), mesh.integer("data"), mesh.integer("fsdp"),
          mesh.integer("tensor"), mesh.integer("context"), mesh.integer("pipeline")));
    }
    log::info(std::format("each step has {} rows of {} tokens{}, {} at a time{}",
                          data.integer("batch_size"), data.integer("sequence_length"),
                          many ? " over all workers" : "", data.integer("micro_batch_size"),
                          many ? " on each" : ""));
    log::info(std::format("compute threads: {}{} (usable cores: {})",
                          configuration_.core("run").integer("threads"),
                          many ? " for each worker" : "", sdk::usable_cores()));
  }

  void announce() {
    log::info("run folder: " + folder_.path().string());
    log::info("training data: " + training_->summary());
    if (held_out_) {
      log::info("evaluation data: " + held_out_->summary());
    }
    announce_workers();
    events_.emit(Event("start", record_.progress.step)
                     .with("backend", configuration_.component(Kind::backend).factory->name)
                     .with("dtype", configuration_.core("precision").value("dtype"))
                     .with("workers", world_.workers())
                     .with("threads", configuration_.core("run").value("threads"))
                     .with("parameters", assembly_.network().parameter_count())
                     .with("pids", pids_));
    if (origin_) {
      events_.emit(origin_->restamp());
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

  Ending train_to_end() {
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      const SavedRun* saved = resume_.saved();
      checkpointer->start(saved != nullptr ? std::optional(saved->stored) : std::nullopt);
    }
    saver_.emplace(assembly_.checkpointer(), assembly_.network().state_arrays(), events_, world_);
    const LoopResult result = run_loop({.assembly = &assembly_,
                                        .training = training_.get(),
                                        .held_out = held_out_.get(),
                                        .record = &record_,
                                        .saver = &*saver_,
                                        .stop = &stop_,
                                        .events = &events_});
    stop_.lift_grace();
    if (Checkpointer* checkpointer = assembly_.checkpointer();
        checkpointer != nullptr && !result.preempted) {
      checkpointer->finish();
    }
    const std::string digest = assembly_.state_digest();
    events_.emit(Event("done", record_.progress.step)
                     .with("reason", result.preempted ? "preempted" : "finished")
                     .with("goodput", result.productive_seconds / wall_clock_.seconds())
                     .with("state_digest", digest));
    return result.preempted ? Ending::preempted : Ending::finished;
  }

  Stopwatch wall_clock_;
  Assembly& assembly_;
  Configuration& configuration_;
  Worker& worker_;
  World& world_;
  StopRequest stop_;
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
  Events events_;
  /// Outlives a failure until the others are told, so that it waits for no save in vain.
  std::optional<Saver> saver_;
};

}  // namespace

Ending train(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
             Worker& worker, Logging& logging) {
  listen_for_save_signal(assembly.configuration().core("run"));
  return Training(assembly, catalog, demo_folder, worker).run(logging);
}

}  // namespace trainer
