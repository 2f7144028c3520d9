// The interface of a model, and the graph of blocks and parameters that it declares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/component.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/api/tensor/pass.h>
#include <trainer/api/tensor/site.h>

namespace trainer {

using Tensors = std::vector<at::Tensor>;

/// One stage of a model. The host runs autograd block by block.
struct Block {
  /// Takes the outputs of the block before; the first block gets none. The last returns one
  /// tensor: the fp32 loss summed over the weighted targets, or, to predict, the logits
  /// [sequences, tokens, vocabulary]. It must give the same result when it is called again.
  using Forward = std::function<Tensors(const Tensors& inputs, const Pass& pass)>;

  std::string name;
  Forward forward;
  /// Every parameter that `forward` uses, tied ones included.
  std::vector<Parameter*> parameters;
  std::vector<Site*> sites;
  /// Activation checkpointing: keep only the inputs, and run `forward` again for the backward pass.
  bool recompute = false;
  /// Estimates that guide the micro-batch size: the block's inputs, and the activations that it
  /// saves for the backward pass, in fp32.
  size_t input_bytes_per_token = 0;
  size_t activation_bytes_per_token = 0;
  /// The forward pass's FLOPs outside its linear sites. They count in the logged TFLOP/s.
  int64_t other_flops_per_token = 0;
  /// The share of its experts' weights that one token meets.
  double active_share = 1;
  /// The host sets `recompute` for as few of such blocks as the run needs to fit.
  bool recompute_if_needed = false;
  /// What of its activations a recomputed block never holds at once, as it works in chunks.
  size_t chunked_bytes_per_token = 0;
  /// What it adds to the KV cache, in fp32.
  size_t cache_bytes_per_token = 0;
};

/// A model as declared: the host allocates it after the transforms have changed it. Everything that
/// it returns lives as long as it does.
class ModelGraph {
 public:
  explicit ModelGraph(int64_t sequence_length, int64_t tensor_parts = 1, int64_t expert_parts = 1)
      : sequence_length_(sequence_length),
        tensor_parts_(tensor_parts),
        expert_parts_(expert_parts) {}
  ModelGraph(const ModelGraph&) = delete;
  ModelGraph& operator=(const ModelGraph&) = delete;

  /// The longest sequence that the model will see.
  int64_t sequence_length() const { return sequence_length_; }

  /// Promises that the blocks work on parts of the weights that have a split axis, as the SDK's
  /// layers do. Returns the number of parts.
  int64_t allow_tensor_split();
  /// Promises that the blocks send tokens to the `Pass::expert_workers` that have their experts.
  /// Returns the number of those workers.
  int64_t allow_expert_split() {
    allows_expert_split_ = true;
    return expert_parts_;
  }
  /// Promises that the blocks honour `Batch::cut`, as the SDK's layers do.
  void allow_context_split() { allows_context_split_ = true; }
  /// Promises that the blocks use the KV cache in `Pass::cache`. They do if all attention goes
  /// through `sdk::attend`, and all positions come from `Batch::positions`.
  void allow_cache() { allows_cache_ = true; }
  /// Promises also that they honour `KeyValueCache::lengths`, and that the first axis of each entry
  /// counts the sequences. The host may then move those, and lengthen other axes with zeros.
  void allow_uneven_cache() { allows_uneven_cache_ = true; }
  /// Promises that the blocks take micro-batches without padding (see RowCut). They do if tokens
  /// meet only in `sdk::attend`, and all positions come from `Batch::positions`.
  void allow_joined_sequences() { allows_joined_sequences_ = true; }
  /// Promises also that they draw no random numbers, as dropout does. A prefix that several joined
  /// documents share is then computed once.
  void allow_shared_prefixes() { allows_shared_prefixes_ = true; }
  bool allows_tensor_split() const { return allows_tensor_split_; }
  bool allows_expert_split() const { return allows_expert_split_; }
  bool allows_context_split() const { return allows_context_split_; }
  bool allows_cache() const { return allows_cache_; }
  bool allows_uneven_cache() const { return allows_uneven_cache_; }
  bool allows_joined_sequences() const { return allows_joined_sequences_; }
  /// Whether the model does, and no transform has added a hook that might be random.
  bool allows_shared_prefixes() const;

  Block& add_block(std::string name);
  Parameter& add_parameter(Block& block, std::string name, Shape shape, Role role,
                           Initializer initializer);
  /// Giving it a weight of another block ties the two.
  Site& add_site(Block& block, std::string name, SiteKind kind, Parameter& weight, Parameter* bias);

  /// A handle on all `members`, stacked by rows, so that one matmul serves them. Optimizers,
  /// transforms and checkpoints still see the members.
  Parameter& fuse(std::vector<Parameter*> members);
  /// The fused handle of which it is a member, or else the parameter itself.
  Parameter& handle_of(Parameter& parameter) const;

  const std::vector<Block*>& blocks() const { return blocks_; }
  /// Each once, tied or not, and without the fused handles.
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  const std::vector<Parameter*>& fused() const { return fused_; }

 private:
  int64_t sequence_length_;
  int64_t tensor_parts_;
  int64_t expert_parts_;
  bool allows_tensor_split_ = false;
  bool allows_expert_split_ = false;
  bool allows_context_split_ = false;
  bool allows_cache_ = false;
  bool allows_uneven_cache_ = false;
  bool allows_joined_sequences_ = false;
  bool allows_shared_prefixes_ = false;
  // A deque never moves its elements, to which the blocks and the model keep pointers.
  std::deque<Block> owned_blocks_;
  std::deque<Parameter> owned_parameters_;
  std::deque<Site> owned_sites_;
  std::vector<Block*> blocks_;
  std::vector<Parameter*> parameters_;
  std::vector<Parameter*> fused_;
  std::set<std::string> parameter_names_;
  std::map<const Parameter*, Parameter*> handles_;
};

struct BatchShape {
  int64_t rows = 0;
  int64_t tokens = 0;
};

class Model : public Component {
 public:
  static constexpr Kind kind = Kind::model;

  virtual int64_t vocab_size() const = 0;
  /// The defaults of `data.batch_size` and `data.sequence_length`.
  virtual BatchShape default_batch(c10::Device device) const = 0;
  /// The longest sequence that a run from trained weights gets by default, if there is a limit.
  /// `trained_length` is the checkpoint's own `data.sequence_length`, if it records one.
  virtual std::optional<int64_t> longest_default_sequence(
      std::optional<int64_t> trained_length) const {
    return trained_length;
  }
  /// How many of the `cached` tokens in the KV cache serve for a text of `total` tokens whose first
  /// `shared` are the same. A recurrent state, for one, cannot go back to an earlier token.
  virtual int64_t reusable_tokens(int64_t /*cached*/, int64_t shared, int64_t /*total*/) const {
    return shared;
  }
  /// Called once. The model outlives every call of the blocks it adds.
  virtual void declare(ModelGraph& graph) = 0;
};

}  // namespace trainer
