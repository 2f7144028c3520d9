// Sends micro-batches through this worker's blocks, in step with the other stages.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <trainer/api/tensor/backend.h>

#include "mesh/gradient_buckets.h"
#include "mesh/sharded_weights.h"
#include "mesh/stage_link.h"
#include "network/block_runner.h"
#include "network/rounded_weights.h"

namespace trainer {

class StageRunner {
 public:
  /// Construct it before the mesh is connected.
  StageRunner(const ModelGraph& graph, const Layout& layout, Mesh& mesh, Backend& backend);

  /// Gives the parameters their tensors, and leaves the weights unset.
  void allocate(at::ScalarType dtype, bool with_gradients);

  /// The last block's output, outside autograd; undefined in the other stages.
  at::Tensor infer(const Pass& pass);
  /// Waits until the next stage has taken all that `infer` has sent.
  void finish_inference();

  /// Sets the gradients to those of the micro-batches' losses, times their `loss_gradient`, summed
  /// over the workers. The last stage adds each loss as the metric "loss".
  void train(std::span<const Pass> passes);

 private:
  /// A micro-batch between its forward and its backward pass.
  struct InFlight {
    std::vector<BlockRecord> records;
    /// The outputs are kept until they are sent.
    Tensors outputs;
    Group::Wait outputs_sent;
  };

  InFlight forward(const Pass& pass);
  void send_outputs(InFlight& flight);
  void backward(InFlight flight, Tensors gradients, const Pass& pass, bool is_last);
  void enter(size_t block, int direction);
  void reduce(size_t block, bool is_last);
  at::Tensor final_output(const Tensors& outputs, const Pass& pass) const;
  void wait_for_last_send();

  const ModelGraph* graph_;
  const Layout* layout_;
  Backend* backend_;
  Group* shards_;
  int later_stages_;
  StageLink next_;
  StageLink previous_;
  std::optional<GradientBuckets> buckets_;
  RoundedWeights rounded_;
  std::optional<ShardedWeights> sharded_;
  Group::Wait last_send_;
};

}  // namespace trainer
