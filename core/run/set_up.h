// Makes a run ready for its next step, with its state restored or initialised.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "objective/tasks.h"
#include "restore/option_changes.h"
#include "restore/resume.h"
#include "run/training.h"
#include "state/run_folder.h"

namespace trainer {

/// The constructor does everything that can be refused, and nothing that writes. All workers call
/// it together.
struct SetUp {
  SetUp(Assembly& assembly, const Surroundings& surroundings, const Worker& worker,
        const ElasticState& elastic_state);

  RunFolder folder;
  ResumePoint resume;
  std::unique_ptr<Dataset> training;
  /// This is null if there is no validation set.
  std::unique_ptr<Dataset> validation_set;
  /// This is null if the loss is the model's own.
  std::unique_ptr<ObjectiveRunner> objective;
  Tasks tasks;
  RunIdentity identity;
  RunRecord record;
  /// How the options have changed since the checkpoint.
  AcceptedChanges changes;
  /// Where the state came from, unless it is new.
  std::optional<Event> origin;
  Value::List pids;

 private:
  void open_data(const Assembly& assembly, const DataSetup& setup);
  void plan_steps(Assembly& assembly, const Progress& progress);
  void check_resume(Assembly& assembly);
  void fill_state(Assembly& assembly, Catalog& catalog);
  void identify(World& world);

  int64_t budget_step_ = 0;
};

}  // namespace trainer
