// The teacher and the reference model of an objective: where they come from, and when they are in
// memory. Checkpoints record their sources and digests, and not their weights.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "objective/frozen_model.h"
#include "restore/checkpoint_finder.h"

namespace trainer {

/// What a command knows of the run whose objective it computes.
struct ObjectiveSetting {
  Catalog* catalog = nullptr;
  SettingsToRun settings_to_run;
  /// Those of the checkpoint that is being resumed or evaluated. They are empty for a new run.
  StateScalars scalars;
  /// The options with which that checkpoint's run began, if they are not the command's own.
  Settings run_settings;
  /// Only memory is planned, so no weights are read.
  bool only_plans = false;
};

class OtherModels final : public Stateful {
 public:
  static inline const StatePath root{"run", "other_models"};

  OtherModels(const Assembly& assembly, ObjectiveSetting setting);

  /// Call it once the main network is declared. Returns the bytes of the weights that will stay.
  size_t declare();
  /// Call it once the main network is allocated.
  void load();

  /// Null if there is none.
  Network* teacher() const { return teacher_ ? &teacher_->network() : nullptr; }
  /// The networks whose micro-batches are those of the main one, which is among them.
  std::vector<const ModelGraph*> graphs() const;

  /// Whether the reference is the main network without its adapters.
  bool is_reference_within() const { return recorded("reference_is_within") == "true"; }
  /// Tells it whether the main network still has the weights that the run began with.
  void note_weights(bool are_initial) { are_weights_initial_ = are_initial; }
  /// Calls `use` with a network that computes the reference, which it may have to load.
  void with_reference(const std::function<void(Network&)>& use);
  void release_reference();
  /// Changes when the reference's log-probabilities might.
  std::string reference_identity() const { return recorded("reference_identity"); }

  StateScalars save_state() const override { return scalars_; }
  /// The constructor has taken them already, and a rollback changes none.
  void restore_state(const StateScalars& /*scalars*/) override {}

 private:
  bool is_named(const std::string& option) const;
  std::string recorded(const std::string& key) const;
  Purpose purpose_of(const std::string& role) const;
  /// Opens the source of the "teacher" or the "reference", and checks it against its record.
  FoundCheckpoint open(const std::string& role, const std::string& path);
  std::unique_ptr<FrozenModel> declare_named(const std::string& role, const std::string& option,
                                             const Settings& more);
  void settle_initial_reference();
  Settings settings_as_begun() const;
  void require_known_beginning() const;
  void declare_reference();
  void load_reference();

  const Assembly& assembly_;
  const ObjectiveNeeds& needs_;
  const Options& options_;
  ObjectiveSetting setting_;
  StateScalars scalars_;
  bool are_weights_initial_;
  CheckpointFinder finder_;
  /// By role, until their weights are loaded.
  std::map<std::string, FoundCheckpoint> sources_;
  std::unique_ptr<FrozenModel> teacher_;
  std::unique_ptr<FrozenModel> reference_;
  bool is_reference_loaded_ = false;
};

}  // namespace trainer
