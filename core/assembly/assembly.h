// Builds a network that is ready to run from a configuration, for every command that needs one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <c10/core/ScalarType.h>

#include <trainer/api/checkpointer.h>
#include <trainer/api/data.h>
#include <trainer/api/tensor/objective.h>

#include "config/configuration.h"
#include "mesh/mesh_shape.h"
#include "plan/joined_batch.h"
#include "plan/memory_plan.h"
#include "plan/purpose.h"
#include "state/run_state.h"
#include "world/world.h"

namespace trainer {

class Backend;
class BatchPlan;
class Group;
class Mesh;
class Model;
class Network;
class RunLength;
class Transforms;
class Updater;

/// Use it in this order: construct, `declare`, `allocate`, `initialise` or fill the state, `start`.
/// Every worker calls `declare`, `allocate` and `start` together with the others.
class Assembly {
 public:
  /// Creates the components, which check their options. Opens no data.
  Assembly(Configuration& configuration, Purpose purpose, World& world);
  /// A `stand_in`, unless it is null, takes the place of the configured backend.
  Assembly(Configuration& configuration, Purpose purpose, World& world,
           std::unique_ptr<Backend> stand_in);
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;
  ~Assembly();

  /// Before `declare`, lets the examples in the data decide their defaults, for which it may read
  /// the files. Returns `setup` with all that `data_setup` fills in. Without `trains`, only the
  /// validation set counts.
  DataSetup fit_to_data(DataSetup setup, bool trains = true);
  /// Lets `declare` call this once the network is complete. It returns the bytes of the weights of
  /// any further models, for the memory plan.
  void declare_with(std::function<size_t()> other_models) {
    other_models_ = std::move(other_models);
  }
  /// Has the run's checkpoints store these scalars too.
  void keep_state_of(StatePath root, Stateful& state) {
    kept_.emplace_back(std::move(root), &state);
  }
  /// Declares the model, its transforms and the optimizer's state, and resolves every `auto`: to
  /// its value in `recorded`, the configuration of a checkpoint, where that is still possible.
  void declare(const Settings& recorded);
  /// Declares the run as if it had that many workers on hosts like this one, without starting them.
  /// Nothing can be allocated afterwards.
  void rehearse(int workers, int local_workers);
  /// After `declare`, settles where a training run ends (see RunLength) and starts the schedules.
  /// The schedules keep the length of the first call. `training` may be null if no end counts
  /// epochs or tokens.
  void plan_steps(const Progress& progress, const Dataset* training);
  /// Starts the backend and allocates the memory.
  void allocate();
  void initialise();
  /// Lets the transforms finish the state. A transform counts as `restored` only if none of its
  /// arrays is among `missing`, which holds paths in the form that `describe` gives.
  void start(int64_t step, bool restored, const std::set<std::string>& missing = {});

  Configuration& configuration() const { return *configuration_; }
  Purpose purpose() const { return purpose_; }
  World& world() const { return *world_; }
  Backend& backend() const { return *backend_; }
  Model& model() const { return *model_; }
  DataSource& data() const { return *data_; }
  Objective& objective() const { return *objective_; }
  const ObjectiveNeeds& objective_needs() const { return needs_; }
  /// Throws a Refusal, which says that `what` needs it, unless the loss is the model's own.
  void require_models_loss(std::string_view what) const;
  Updater& updater() const { return *updater_; }
  /// Returns null if the checkpointer is "none".
  Checkpointer* checkpointer() const { return checkpointer_.get(); }
  Transforms& transforms() const { return *transforms_; }
  StatefulComponents stateful_components() const;

  // These are valid after `declare`.
  /// Returns a line for each transform, and for each parameter group that is treated apart.
  std::vector<std::string> describe_treatments() const;
  Mesh& mesh() const { return *mesh_; }
  /// Returns the host group that has one worker for each data-parallel share of a batch.
  Group& batch_readers() const { return *batch_readers_; }
  /// Returns the part of each micro-batch that context parallelism gives to this worker.
  /// `tables` is the argument of `LocalBatch::micro_batches`.
  std::vector<Batch> my_micro_batches(const LocalBatch& local_batch,
                                      const at::Tensor& tables) const;
  Network& network() const { return *network_; }
  const MemoryPlan& memory_plan() const { return memory_plan_; }
  BatchReader reader_of(const Dataset& dataset, int64_t micro_batch_size) const;
  /// Returns nothing if these sequences are to be computed as they are, padding and all.
  std::optional<JoinedReader> joined_reader_of(const Dataset& dataset,
                                               int64_t micro_batch_size) const;
  /// What such a reader does by default.
  JoinedReader::Setup joining() const;
  /// The record of the training data that has this place among those of all steps. The two differ
  /// if the objective repeats each batch.
  int64_t record_at(int64_t place) const;
  // These are valid after `plan_steps`.
  const RunLength& length() const { return *length_; }
  BatchPlan steps_after(const Progress& progress) const;
  MatmulPrecision matmul_of(int64_t step) const;
  /// This is valid after `allocate`.
  std::vector<StateArray> state_arrays() const;
  /// Returns the size of all workers' arrays, without duplicates.
  size_t total_state_bytes() const { return total_state_bytes_; }
  size_t total_frozen_bytes() const { return total_frozen_bytes_; }
  /// Every worker must call this.
  std::string state_digest() const;
  const LossScaling& loss_scaling() const { return loss_scaling_; }
  uint64_t seed() const;
  int64_t sequence_length() const;
  int64_t vocab_size() const;
  DataSetup data_setup(const std::filesystem::path& demo_folder) const;

 private:
  void declare(const Settings& recorded, int workers, int local_workers);
  void resolve_vocabulary() const;
  void check_objective() const;
  void resolve_batch() const;
  MeshShape declare_mesh(int workers);

  Configuration* configuration_;
  Purpose purpose_;
  World* world_;
  // Each member may point into those above it.
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<DataSource> data_;
  std::unique_ptr<Objective> objective_;
  ObjectiveNeeds needs_;
  std::function<size_t()> other_models_;
  StatefulComponents kept_;
  std::unique_ptr<Transforms> transforms_;
  std::unique_ptr<Updater> updater_;
  std::unique_ptr<RunLength> length_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<Checkpointer> checkpointer_;
  at::ScalarType dtype_ = at::kFloat;
  MatmulPrecision matmul_;
  LossScaling loss_scaling_;
  Group* batch_readers_ = nullptr;
  Group* context_workers_ = nullptr;
  std::vector<int64_t> span_order_;
  /// The plan is made before any worker has allocated.
  MemoryPlan memory_plan_;
  /// The run resumes, so its own snapshots and local tier may already count as used memory.
  bool has_run_before_ = false;
  bool tunes_on_examples_ = false;
  int64_t context_length_ = 0;
  size_t total_state_bytes_ = 0;
  size_t total_frozen_bytes_ = 0;
};

}  // namespace trainer
