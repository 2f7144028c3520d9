// A declared model with its memory: allocates it, initialises it, and runs it block by block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/state.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

/// Sums over targets, as fp32 scalars on the device: "loss", and whatever the model adds.
using MetricSums = std::map<std::string, at::Tensor, std::less<>>;

class Network {
 public:
  /// The backend need not have started until `allocate`.
  Network(int64_t sequence_length, Backend& backend, at::ScalarType dtype, Group& workers);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  // Before allocation.
  ModelGraph& graph();
  OpTable& ops();
  /// Tensors declared here are stored under `root`.
  StateSlots& slots(StatePath root);
  std::vector<Parameter*> trainable_parameters() const;
  int64_t parameter_count() const;
  /// The size of `state_arrays`.
  size_t state_bytes() const;
  size_t gradient_bytes() const;
  /// An estimate of what one row of a training micro-batch needs; 0 if the model gives none.
  size_t activation_bytes_per_row() const;

  /// Leaves the weights unset, and the slots zero. Inference needs no gradients.
  void allocate(bool with_gradients);
  /// Gives the weights their initial values, and the slots zeros.
  void initialise(uint64_t seed);
  /// The weights under `model`, then the slots. Call `mark_weights_written` after filling them.
  std::vector<StateArray> state_arrays() const;
  void mark_weights_written();

  /// Adds `loss_gradient` times the gradient of the batch's summed loss to the parameters'.
  MetricSums accumulate_gradients(const Batch& batch, const at::Tensor& loss_gradient);
  /// Of this worker's shard of each trainable parameter, in float64 on the device.
  at::Tensor squared_gradient_norms();
  void discard_gradients();

  MetricSums evaluate(const Batch& batch);
  /// fp32 logits [rows, tokens, vocabulary] for int64 `tokens` [rows, tokens].
  at::Tensor predict(const at::Tensor& tokens);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
