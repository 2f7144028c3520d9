// This worker's share of a declared model: places it, allocates it, initialises it, and runs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/state.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/state_slots.h>

#include "mesh/gathered_parameters.h"
#include "mesh/layout.h"
#include "mesh/mesh.h"
#include "network/offload.h"
#include "network/parameter_memory.h"
#include "network/stage_runner.h"

namespace trainer {

/// Sums over targets, in fp32 on the device: "loss", and whatever the model adds. They are
/// this worker's share, so that the workers' add up to the whole.
using MetricSums = std::map<std::string, at::Tensor, std::less<>>;

/// A metric is a mean over the targets, unless another of this name has what it is divided by.
inline std::string count_of_metric(std::string_view name) {
  return std::string(name) + '#';
}
/// Divides each of a step's or an evaluation's sums, and leaves out those with a count of 0.
std::map<std::string, double> means_of(const std::map<std::string, double>& sums, double weight);

class Network {
 public:
  using Watcher = std::function<void(const Shown&, const Batch&)>;

  /// The backend need not have started until `allocate`.
  Network(int64_t sequence_length, Backend& backend, at::ScalarType dtype,
          Mesh& mesh = Mesh::solo());
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // These are for use before `allocate`.
  ModelGraph& graph() { return graph_; }
  OpTable& ops() { return ops_; }
  at::ScalarType dtype() const { return dtype_; }
  /// Tensors declared here are stored under `root`, and those of no parameter under `owner` there.
  StateSlots& slots(StatePath root, StatePath owner = {});
  /// Keeps the optimizers' state, and the masters that `hold_only_as_multiplied` chose, on the
  /// host.
  void offload_optimizer() { offloads_ = true; }
  /// The first call places the parameters, so the graph must be complete by then.
  const Layout& layout() const;
  /// Returns what this worker's optimizers update: its trainable parameters, or gathered copies.
  std::vector<Parameter*> parameters_to_update(bool takes_shards);

  /// Counts the parameters of all workers.
  int64_t parameter_count(bool only_trainable = false) const;
  /// This list and the sizes below cover only this worker.
  std::vector<Parameter*> trainable_parameters() const;
  /// The size of `state_arrays`, of the weights among them, and of the frozen ones among those.
  size_t state_bytes() const;
  size_t weight_bytes() const;
  size_t frozen_bytes() const;
  size_t gradient_bytes() const;
  /// What of these parameters' masters and slots is in host memory, beside a device.
  size_t offloaded_bytes_of(const std::vector<Parameter*>& parameters) const;
  /// An offloaded master has a 16-bit copy here.
  size_t weight_bytes_on_device() const;
  bool has_packed_slots() const;
  /// Refuses one that the mesh would cut within a block.
  void check_packed_slots() const;
  /// Returns the size of the weights that are gathered for a while, or rounded.
  size_t working_bytes(bool with_gradients) const;

  /// The mesh must be connected. Leaves the weights unset, and the slots zero. Inference needs no
  /// gradients.
  void allocate(bool with_gradients);
  /// Gives the weights their initial values, and the slots zeros.
  void initialise(uint64_t seed, const std::set<StatePath>& except = {});
  static StatePath path_of(const Parameter& parameter);
  /// The weights under `model`, then the slots. Call `mark_weights_written` after filling them.
  std::vector<StateArray> state_arrays() const;
  void mark_weights_written();
  /// Marks as written only the weights that an update changes.
  void mark_updated();
  /// The tensors under `root` that were declared `like` this parameter, or its gathered copy.
  Tensors slots_like(const Parameter& parameter, std::string_view root) const;
  /// Whether the optimizers work on gathered copies of the parameters.
  bool gathers_parameters() const { return gathered_.has_value(); }

  /// Until the next call, `watcher` sees the tensors that the model shows. It may be empty.
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }

  // Every worker calls these with the others, and with as many micro-batches.

  /// Sets the gradients to `loss_gradient` times that of all workers' summed loss.
  MetricSums compute_gradients(std::span<const Batch> batches, const at::Tensor& loss_gradient,
                               const MatmulPrecision& matmul = {});
  /// These return a float64 value on the device for each of `trainable_parameters`.
  at::Tensor squared_gradient_norms();
  at::Tensor squared_weight_norms();
  /// `change` writes the masters of the `parameters_to_update`.
  void update(const std::function<void()>& change);
  /// Null unless the optimizer is offloaded.
  const Offload* offload() const { return offload_ ? &*offload_ : nullptr; }

  /// Call `finish_evaluation` after the last micro-batch.
  MetricSums evaluate(const Batch& batch);
  void finish_evaluation();
  /// Returns fp32 logits [sequences, tokens, vocabulary] for int64 `tokens` [sequences, tokens].
  /// The result is defined only in the last stage.
  at::Tensor predict(const at::Tensor& tokens);
  /// Returns only the last token's logits, as [sequences, vocabulary]. A KV cache, which the model
  /// must allow, holds the tokens before these, and gains these.
  at::Tensor predict_next(const at::Tensor& tokens, KeyValueCache* cache);

 private:
  at::Tensor squared_norms(Tensors tensors) const;
  Pass make_pass(const Batch& batch, Mode mode, MetricSums& sums) const;
  at::Tensor logits_of(const at::Tensor& tokens, KeyValueCache* cache, bool only_last) const;
  template <class Visit>
  void for_each_slot(Visit visit) const;
  void find_slots_held_before();
  bool is_offloaded(const DeclaredSlots::Slot& slot) const;
  /// The master that a checkpoint holds.
  const at::Tensor& stored_master(const Parameter& parameter) const;

  ModelGraph graph_;
  OpTable ops_;
  Backend* backend_;
  at::ScalarType dtype_;
  Mesh* mesh_;
  Group* tensor_workers_;
  Group* expert_workers_;
  // The first call of `layout` creates these two.
  mutable std::unique_ptr<Layout> layout_;
  mutable std::unique_ptr<StageRunner> runner_;
  std::optional<GatheredParameters> gathered_;
  bool offloads_ = false;
  std::optional<Offload> offload_;
  std::deque<DeclaredSlots> slot_owners_;
  /// The unsplit slots that a lower rank has too.
  std::set<std::string> slots_held_before_;
  Watcher watcher_;
};

}  // namespace trainer
