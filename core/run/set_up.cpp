#include "run/set_up.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <functional>

#include "network/network.h"
#include "plan/run_length.h"
#include "restore/data_position.h"
#include "restore/init_from.h"
#include "restore/stray_checkpoints.h"
#include "state/same_everywhere.h"
#include "update/updater.h"
#include "world/replication.h"

namespace trainer {
namespace {

std::string describe_data(const Dataset* data) {
  return data != nullptr ? "the fingerprint " + data->fingerprint() : "none";
}

/// Whether the step that the checkpoint planned for `run.tokens` still holds.
bool keeps_budget_step(const SavedRun& saved, const Configuration& configuration,
                       const std::string& data_fingerprint) {
  return saved.record.progress.budget_step > 0 &&
         saved.record.data_fingerprint == data_fingerprint &&
         std::ranges::none_of(configuration.changes_since(saved.settings), [](const auto& change) {
           return change.rule != OnResume::harmless &&
                  (change.key == "run.tokens" || change.key.starts_with("data."));
         });
}

}  // namespace

SetUp::SetUp(Assembly& assembly, const Surroundings& surroundings, const Worker& worker,
             const ElasticState& elastic_state)
    : folder(assembly.configuration().core("run").string("dir"), assembly.world()),
      resume(assembly, folder, elastic_state.snapshots),
      tasks(assembly) {
  Catalog& catalog = *surroundings.catalog;
  Configuration& configuration = assembly.configuration();
  World& world = assembly.world();
  check_replicator(worker.role(), assembly.checkpointer());
  if (worker.leads() && !elastic_state.formation.has_begun) {
    check_no_checkpoint_is_missed(resume, folder, catalog);
    check_no_checkpoint_is_lost(resume, folder);
    check_no_checkpoint_is_taken(resume, folder, catalog);
  }
  const Options& run = configuration.core("run");
  objective = ObjectiveRunner::create(
      assembly, {&catalog, surroundings.settings_to_run,
                 resume.saved() != nullptr ? resume.saved()->scalars : StateScalars()});
  const DataSetup data_setup =
      assembly.fit_to_data({.demo_folder = surroundings.demo_folder,
                            .is_model_trained = run.has("init_from") && resume.saved() == nullptr,
                            .leaves_nothing = elastic_state.only_checks,
                            // A new model will know only the positions that it is trained on.
                            .longest_question = run.has("init_from") ? tasks.longest() : 0});
  tasks.cut_to_length();
  const auto open_training = [&]() -> const Dataset& {
    if (!training) {
      open_data(assembly, data_setup);
    }
    return *training;
  };
  if (resume.saved() == nullptr) {
    offer_untrained_tokens(assembly, catalog, open_training);
  }
  assembly.declare(resume.saved() != nullptr ? resume.saved()->settings : Settings());
  require_same_options(world, configuration);
  if (const Tokenizer* tokenizer = assembly.data().tokenizer()) {
    folder.check_room_for_tokenizer(tokenizer->files());
  }
  open_training();
  check_resume(assembly);
  if (!run.has("init_from") && resume.saved() == nullptr) {
    plan_steps(assembly, {});  // So that its refusals need not wait for the model.
  }
  assembly.allocate();
  fill_state(assembly, catalog);
  if (objective) {
    objective->start();
  }
  identify(world);
  if (!elastic_state.config_file.empty()) {
    identity.config_file = elastic_state.config_file.string();
  }
  if (Checkpointer* checkpointer = assembly.checkpointer()) {
    std::function<bool(int64_t, int64_t)> ends_epoch_in;
    if (RunLength::counts_epochs(configuration)) {
      ends_epoch_in = std::bind_front(&RunLength::ends_epoch_in, assembly.length());
    }
    checkpointer->claim({.run_dir = folder.path(),
                         .run_id = identity.id,
                         .run_began = identity.began,
                         .state_bytes = assembly.network().state_bytes(),
                         .coordinator = &world,
                         .total_state_bytes = assembly.total_state_bytes(),
                         .local_workers = world.local_workers(),
                         .evaluates = RunLength::evaluates_on_the_way(configuration.core("eval")),
                         .ends_epoch_in = ends_epoch_in,
                         .evaluation_fingerprint = record.evaluation_fingerprint,
                         .constant_bytes = assembly.network().frozen_bytes(),
                         .total_constant_bytes = assembly.total_frozen_bytes(),
                         .tokenizer_folder = RunFolder::tokenizer_folder(folder.path())});
  }
  // Nothing is written until no worker can refuse any more.
  for (const std::string& pid : world.exchange("set up", std::to_string(getpid()))) {
    pids.emplace_back(std::stoi(pid));
  }
}

void SetUp::open_data(const Assembly& assembly, const DataSetup& setup) {
  training = assembly.data().open_training(setup);
  validation_set = assembly.data().open_evaluation(setup);
  record.data_fingerprint = training->fingerprint();
  record.evaluation_fingerprint = validation_set ? validation_set->fingerprint() : "";
  require_same_files(assembly.world(), "training data", describe_data(training.get()));
  require_same_files(assembly.world(), "evaluation data", describe_data(validation_set.get()));
  for (const Dataset* data : {training.get(), validation_set.get()}) {
    const bool has_questions = data != nullptr && setup.records == RecordKind::questions;
    for (int64_t number = 0; has_questions && number < data->rows().value_or(0); ++number) {
      assembly.objective().check_question(data->read_record(number));
    }
  }
  const Options& eval = assembly.configuration().core("eval");
  const auto refuse_if = [&](bool asked, std::string_view option) {
    if (asked && !validation_set) {
      const std::string advice = assembly.configuration().advice()[RunProblem::no_validation_set];
      eval.refuse(option,
                  "there is no validation set; " + (advice.empty() ? "leave it out" : advice));
    }
  };
  refuse_if(RunLength::evaluates_on_the_way(eval), "every");
  refuse_if(eval.value("initial") == Value(true), "initial");
  refuse_if(!eval.is("batches", "all"), "batches");
  if (!tasks.empty() && !validation_set) {
    eval.tables("task").front().options->refuse(
        "path", "tasks are scored with the validation set, and there is none; " +
                    assembly.configuration().advice()[RunProblem::no_validation_set]);
  }
}

// Counting tokens may take a while, so a later plan takes over the budget's step from this one.
void SetUp::plan_steps(Assembly& assembly, const Progress& progress) {
  assembly.plan_steps(progress, training.get());
  budget_step_ = assembly.length().budget_step();
}

void SetUp::check_resume(Assembly& assembly) {
  const SavedRun* saved = resume.saved();
  if (saved == nullptr) {
    return;
  }
  if (!folder.identity().id.empty() && folder.identity().id != saved->record.id) {
    throw Refusal(
        std::format("{} was saved by another run than the one in {}. Choose another "
                    "checkpoint.dir, or delete {} to resume from that checkpoint",
                    saved->stored.path.string(), folder.path().string(),
                    RunFolder::identity_file(folder.path()).string()));
  }
  Progress progress = saved->record.progress;
  if (assembly.configuration().core("run").has("tokens") &&
      !keeps_budget_step(*saved, assembly.configuration(), record.data_fingerprint)) {
    progress.budget_step = 0;
    restore_data_source(assembly,
                        saved->scalars);  // The sequences to come may depend on its state.
  }
  plan_steps(assembly, progress);
  changes =
      check_changes(*saved, assembly.configuration(), assembly.length(), record.data_fingerprint);
}

void SetUp::fill_state(Assembly& assembly, Catalog& catalog) {
  const Stopwatch stopwatch;
  std::optional<FillReport> report;
  while (resume.saved() != nullptr && !(report = resume.try_restoring())) {
    changes = {};
    check_resume(assembly);
  }
  bool has_transforms = report.has_value();
  std::set<std::string> missing;
  if (report) {
    const SavedRun& saved = *resume.saved();
    record.progress = saved.record.progress;
    record.rewarming = saved.record.rewarming;
    if (changes.alter_the_past) {
      record.progress.changed_at = record.progress.step;
    }
    // A result on another validation set must not compete for the best, though it may end the run.
    if (saved.record.evaluation_fingerprint == record.evaluation_fingerprint ||
        assembly.length().reaches_target(saved.record.evaluation)) {
      record.evaluation = saved.record.evaluation;
    }
    origin.emplace("restore", record.progress.step)
        .with("tier", saved.stored.tier)
        .with("path", saved.stored.path.string())
        .with("read_bytes", report->bytes_read)
        .with("read_seconds", report->read_seconds)
        .with("received_bytes", report->bytes_received)
        .with("transfer_seconds", report->transfer_seconds);
  } else if (assembly.configuration().core("run").has("init_from")) {
    const auto [path, states, loaded] = initialise_from_checkpoint(assembly, record, catalog);
    missing = loaded.missing;
    has_transforms = states.contains("transforms");
    origin.emplace("init_from", record.progress.step)
        .with("path", path.string())
        .with("read_bytes", loaded.bytes_read)
        .with("states", Value::List(states.begin(), states.end()));
  } else {
    assembly.initialise();
  }
  if (origin) {
    origin->with("seconds", stopwatch.seconds());
  }
  record.progress.budget_step = budget_step_;
  plan_steps(assembly, record.progress);
  record.progress.budget_step = budget_step_;
  if (report) {
    assembly.updater().resume(assembly.configuration(), resume.saved()->settings, record, catalog);
  } else {
    record.progress.evaluation_pending = assembly.configuration().core("eval").boolean("initial");
  }
  assembly.start(record.progress.step, has_transforms, missing);
}

void SetUp::identify(World& world) {
  identity = folder.identity();
  if (identity.id.empty()) {
    identity = begin_run(resume.saved() != nullptr ? resume.saved()->record.id : "", world);
  }
  resume.update(identity);
  // The guard may have acted since the state was saved.
  if (resume.goes_back() || identity.guard.rollbacks < record.progress.guard.rollbacks) {
    identity.guard = record.progress.guard;
  }
  record.progress.guard = identity.guard;
  record.id = identity.id;
  record.branch = identity.branch;
  record.start_id = shared_random_id(world);
}

}  // namespace trainer
