// FSDP: a block's weights are whole only while it runs, and its gradients only until they are
// summed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "mesh/layout.h"

namespace trainer {

/// Blocks are identified by their index in the stage.
class ShardedWeights {
 public:
  /// The shards must be bound already. `dtype` is the type in which the matmuls run.
  ShardedWeights(const ModelGraph& graph, const Layout& layout, Group& shards, at::ScalarType dtype,
                 bool with_gradients);

  /// Makes this block's parameters whole, in place of the last one's, and begins to gather `next`.
  void enter(size_t block, std::optional<size_t> next);
  /// Begins to sum the entered block's gradients into the shards'. `then` is called when they have
  /// arrived.
  void reduce(std::function<void()> then);
  /// Waits for what is under way, and shows the shards again.
  void leave();
  /// The same without waiting, after a step has failed. Its transfers may never have run.
  void abandon();

 private:
  /// One parameter's place in a block's messages.
  struct Piece {
    Parameter* parameter;
    at::Tensor shard;
    at::Tensor shard_gradient;
    /// The gathered master, with a version counter that autograd does not watch.
    at::Tensor whole;
    /// The elements of the longest shard; 0 if every worker keeps all.
    int64_t length;
    at::ScalarType sent_as;
    int64_t weight_offset;
    int64_t gradient_offset;
  };
  struct Unit {
    std::vector<Parameter*> handles;
    std::vector<Piece> pieces;
    int64_t weight_bytes = 0;
    int64_t gradient_elements = 0;
  };
  struct Transfer {
    size_t block;
    at::Tensor result;
    Group::Wait wait;
    std::function<void()> then;
  };
  /// The memory that a handle has only while its block runs.
  struct Loan {
    c10::Storage masters;
    std::vector<c10::Storage> gradients;
  };

  void bind_gathered(Parameter& handle, bool with_gradients);
  Transfer begin_gather(size_t block) const;
  at::Tensor finish_gather();
  void release();
  /// Those of the entered block.
  void discard_gradients();
  void finish_reduction();

  Group* shards_;
  c10::Device device_ = c10::kCPU;
  std::vector<Unit> units_;
  std::map<const Parameter*, Loan> loans_;
  std::optional<size_t> entered_;
  std::optional<Transfer> gathering_;
  std::optional<Transfer> reducing_;
};

}  // namespace trainer
