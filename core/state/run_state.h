// The state tree as the core fills and reads it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/state.h>

#include "state/loss_scaling.h"
#include "state/rewarming.h"

namespace trainer {

/// What the divergence guard has done.
struct GuardRecord {
  int64_t rollbacks = 0;
  /// The furthest step at which the run has diverged.
  int64_t diverged_at = 0;
  /// The step after which the guard last skipped all the sequences up to a divergence.
  int64_t went_back_to = 0;
  /// For each step, how many batches are skipped there.
  std::map<int64_t, int64_t> skipped_steps;
};

struct Progress {
  /// The number of updates attempted.
  int64_t step = 0;
  /// The step at which the run first began: 0, unless `run.init_from` took the source's step.
  int64_t first_step = 0;
  /// This equals `first_step`, unless `run.init_from` took the scheduler's position too.
  int64_t steps_before_schedule = 0;
  /// The updates applied: the scheduler's position.
  int64_t updates = 0;
  /// Equals `updates`, unless `run.init_from` took only the optimizer's or the scheduler's state.
  int64_t optimizer_updates = 0;
  int64_t next_row = 0;
  /// The sequences that the short steps which ended the run's epochs lacked of a whole batch.
  int64_t rows_short = 0;
  /// The tokens of this run's steps, without padding. It stays 0 if they were not counted from its
  /// first step on.
  int64_t tokens = 0;
  /// The step that was planned to reach `run.tokens`, or 0. It is stored because a rollback skips
  /// sequences, and a resume must still keep the schedule that the run had.
  int64_t budget_step = 0;
  /// The step at which a resume last changed how steps are taken. No rollback goes back past it.
  int64_t changed_at = 0;
  /// These count the steps that were skipped for a non-finite gradient.
  int64_t skips = 0;
  int64_t consecutive_skips = 0;
  ScalerState scaler;
  /// This step is to be evaluated, and has not been.
  bool evaluation_pending = false;
  /// A running mean; 0 before the first step.
  double mean_loss = 0;
  GuardRecord guard;
};

/// The core's own scalars.
struct RunRecord {
  std::string id;
  /// See RunIdentity.
  int64_t branch = 0;
  /// A new random id for each start, so that hosts' parts of different attempts are never mixed.
  std::string start_id;
  /// The resolved configuration, as TOML.
  std::string config;
  std::string data_fingerprint;
  /// This is empty if there is no validation set.
  std::string evaluation_fingerprint;
  Progress progress;
  Rewarming rewarming;
  /// The finite metrics of this step's evaluation, if it had one.
  std::map<std::string, double> evaluation;
};

/// Components that are Stateful, each with the root of its scalars.
using StatefulComponents = std::vector<std::pair<StatePath, Stateful*>>;

/// Their paths lose the root.
StateScalars scalars_under(const StatePath& root, const StateScalars& scalars);

StateScalars collect_scalars(const RunRecord& record, const StatefulComponents& components);

/// Whether a run of this program wrote the scalars.
inline bool has_record(const StateScalars& scalars) {
  return scalars.contains({"run", "format"});
}
/// Throws a Refusal if a newer version of this program wrote the scalars.
void check_record_version(const StateScalars& scalars, const std::filesystem::path& checkpoint);
/// Also throws a Refusal if another program wrote the scalars, and Damage for a missing or bad one.
RunRecord read_record(const StateScalars& scalars, const std::filesystem::path& checkpoint);
/// Reads only the scalars that are present and under this root.
void read_into(RunRecord& record, const std::string& root, const StateScalars& scalars,
               const std::filesystem::path& checkpoint);

void restore_components(const StatefulComponents& components, const StateScalars& scalars);

}  // namespace trainer
