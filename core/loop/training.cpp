#include "loop/training.h"

#include <unistd.h>

#include <format>
#include <memory>
#include <optional>

#include <trainer/api/log.h>
#include <trainer/sdk/system/resources.h>

#include "loop/checkpoint_finder.h"
#include "loop/loop.h"
#include "loop/network.h"
#include "loop/resume.h"
#include "loop/run_folder.h"
#include "loop/same_everywhere.h"
#include "loop/setting_filter.h"
#include "observe/console_report.h"
#include "observe/metrics_file.h"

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
        resume_(assembly.checkpointer(), folder_.path(), world_) {
    if (worker_.leads()) {
      check_no_checkpoint_is_missed(catalog);
      check_no_checkpoint_is_taken(catalog);
    }
    assembly_.declare(resume_.saved() != nullptr ? resume_.saved()->settings() : Settings());
    require_same_options(world_, configuration_);
    open_data(demo_folder);
    check_resume();
    assembly_.allocate();
    if (resume_.saved() != nullptr) {
      restore();
    } else {
      assembly_.initialise();
    }
    assembly_.start(record_.progress.step, resume_.saved() != nullptr);
    identify();
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      checkpointer->claim({.run_dir = folder_.path(),
                           .run_id = identity_.id,
                           .run_began = identity_.began,
                           .state_bytes = assembly_.network().state_bytes(),
                           .coordinator = &world_,
                           .total_state_bytes = assembly_.total_state_bytes()});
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

  /// Another checkpointer or checkpoint.dir than last time would begin the run again unasked.
  void check_no_checkpoint_is_missed(Catalog& catalog) const {
    if (resume_.saved() != nullptr || folder_.identity().id.empty()) {
      return;
    }
    const std::vector<StoredCheckpoint> missed = CheckpointFinder(catalog, {}).list(folder_.path());
    if (!missed.empty()) {
      throw Refusal(std::format(
          "the run in {} has saved {}, which these checkpoint options would not find. To go on, "
          "use the [checkpoint] options in {}; to start again, choose another run.dir",
          folder_.path().string(), missed.back().path.string(),
          RunFolder::config_file(folder_.path()).string()));
    }
  }

  /// A run may move, and leave its checkpoints behind; two folders may not share them.
  void check_no_checkpoint_is_taken(Catalog& catalog) const {
    const SavedRun* saved = resume_.saved();
    if (saved == nullptr) {
      return;
    }
    std::error_code ignored;
    for (const Setting& setting : settings_under(saved->settings(), {"run.dir"})) {
      const std::filesystem::path owner = setting.value.string();
      if (!exists(RunFolder::identity_file(owner), ignored) ||
          equivalent(owner, folder_.path(), ignored)) {
        continue;
      }
      for (const StoredCheckpoint& stored : CheckpointFinder(catalog, {}).list(owner)) {
        if (equivalent(stored.path, saved->path(), ignored)) {
          throw Refusal(std::format(
              "{} belongs to another run, the one in {}. Choose another checkpoint.dir, or that "
              "run.dir to go on with it",
              saved->path().string(), owner.string()));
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
    if (!folder_.identity().id.empty() && folder_.identity().id != saved->record().id) {
      throw Refusal(std::format(
          "{} was saved by another run than the one in {}. Choose another checkpoint.dir, or "
          "delete {} to go on from that checkpoint",
          saved->path().string(), folder_.path().string(),
          RunFolder::identity_file(folder_.path()).string()));
    }
    changes_ = check_changes(*saved, configuration_, record_.data_fingerprint);
  }

  void restore() {
    const Stopwatch stopwatch;
    while (!resume_.try_reading([&] { assembly_.restore(*resume_.saved()); })) {
      check_resume();
    }
    record_.progress = resume_.saved()->record().progress;
    restore_seconds_ = stopwatch.seconds();
  }

  void identify() {
    identity_ = folder_.identity();
    if (identity_.id.empty()) {
      identity_ = begin_run(resume_.saved() != nullptr ? resume_.saved()->record().id : "", world_);
    }
    record_.id = identity_.id;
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
    if (const std::optional<StoredCheckpoint> stored = resume_.stored()) {
      events_.emit(Event("restore", record_.progress.step)
                       .with("tier", stored->tier)
                       .with("path", stored->path.string())
                       .with("seconds", restore_seconds_));
    }
    for (const std::string& change : changes_) {
      log::info(change);
    }
    if (record_.progress.step >= configuration_.core("run").integer("steps")) {
      log::info("this run has already taken its last step; to train further, raise run.steps");
    }
  }

  Ending train_to_end() {
    if (Checkpointer* checkpointer = assembly_.checkpointer()) {
      checkpointer->start(resume_.stored());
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
  double restore_seconds_ = 0;
  Value::List pids_;
  Events events_;
  /// Outlives a failure until the others are told, so that it waits for no save in vain.
  std::optional<Saver> saver_;
};

}  // namespace

void resolve_run_dir(const Assembly& assembly, const std::filesystem::path& config_file) {
  Configuration& configuration = assembly.configuration();
  const std::string name = !config_file.empty()
                               ? config_file.stem().string()
                               : std::format("{}-{}-{}", assembly.data().label(),
                                             configuration.component(Kind::backend).factory->name,
                                             configuration.core("checkpoint").string("name"));
  configuration.core("run").resolve("dir",
                                    (std::filesystem::current_path() / "runs" / name).string());
}

Ending train(Assembly& assembly, Catalog& catalog, const std::filesystem::path& demo_folder,
             Worker& worker, Logging& logging) {
  return Training(assembly, catalog, demo_folder, worker).run(logging);
}

}  // namespace trainer
