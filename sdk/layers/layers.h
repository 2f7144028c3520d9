// The parts of a model. Each declares its parameters and sites when it is built, runs through the
// backend's ops, and falls back to plain ATen where a site cannot be fused. They also do
// all that tensor and context parallelism need, and show their outputs to the debugging tools.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/tensor/model.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {

/// Fills with one value.
Initializer constant(float value);
/// Draws from a normal distribution with mean 0.
Initializer normal(double deviation);

/// The dropout of a tensor [batch, tokens, width]; a token's mask is the same in any span.
DropoutMask token_dropout(std::string_view site, double probability, int64_t width,
                          const Pass& pass);

/// Runs attention. The caller gives this worker's numbers of heads, and leaves `positions`,
/// `segments` and `segment_starts` unset. Under context parallelism this gathers the other workers'
/// keys and values. In generation it reads and fills the KV cache.
at::Tensor attend(Attention op, const Pass& pass);

/// One or more projections of the same input, computed by one matmul and laid side by side.
class LinearLayer {
 public:
  struct Projection {
    std::string name;
    int64_t outputs = 0;
    /// If empty, the Spec's initializer is used.
    Initializer initializer;
  };
  struct Spec {
    std::vector<Projection> projections;
    int64_t inputs = 0;
    Role role = Role::other;
    bool bias = false;
    Initializer initializer;
    /// Under tensor parallelism, 0 splits each projection's outputs (column parallel), and 1
    /// splits the inputs (row parallel).
    std::optional<int64_t> split_axis;
    /// Multiplies the learning rate of the weights, and not of the biases.
    double rate_scale = 1;
  };

  LinearLayer(ModelGraph& graph, Block& block, const Spec& spec);
  /// A layer that is tied to a weight which another layer has declared.
  LinearLayer(ModelGraph& graph, Block& block, std::string name, Parameter& tied_weight);

  /// The last two arguments are those of `Linear`.
  at::Tensor operator()(const at::Tensor& input, const Pass& pass, Remake remake_input = {},
                        std::optional<ActivationKind> next_activation = {}) const;

  /// The logits of the tokens that the pass wants, gathered over the workers if the head is split.
  at::Tensor logits(const at::Tensor& input, const Pass& pass) const;

  /// Takes the outputs, under their `soft_cap`, as logits: gives the summed loss, and when
  /// evaluating reports `accuracy`. If the run has another objective, it gives that one's loss.
  at::Tensor cross_entropy(const at::Tensor& input, const Pass& pass, double softcap = 0) const;

  /// Whether a token's outputs depend on its inputs alone, and not on its place in the batch.
  bool is_deterministic() const { return std::ranges::all_of(sites_, &Site::is_deterministic); }

 private:
  class AsHead;

  /// `op` has no weight and no addends yet. The logits are divided by `temperature`.
  LinearCrossEntropy::Result score(LinearCrossEntropy op, const Pass& pass,
                                   double temperature) const;
  bool runs_fused() const;
  /// Whether tensor parallelism has cut the weight along this axis.
  bool is_split(int64_t axis, const Pass& pass) const;
  /// `op` has no addends yet.
  at::Tensor project_over_workers(Linear op, const Pass& pass) const;
  at::Tensor project(Linear op, const Pass& pass) const;

  std::vector<Site*> sites_;
  Parameter* weight_ = nullptr;
  Parameter* bias_ = nullptr;
};

/// Looks up tokens, and learned positions if there are any, and adds the two.
class EmbeddingLayer {
 public:
  struct Table {
    std::string name;
    int64_t rows = 0;
  };

  EmbeddingLayer(ModelGraph& graph, Block& block, const Table& tokens,
                 const std::optional<Table>& positions, int64_t width,
                 const Initializer& initializer);

  at::Tensor operator()(const Pass& pass) const;

  Parameter& token_table() const { return tokens_->weight(); }

 private:
  Site* tokens_ = nullptr;
  Site* positions_ = nullptr;
};

class NormLayer {
 public:
  struct Spec {
    NormKind kind = NormKind::layer;
    int64_t width = 0;
    bool bias = false;
    double eps = 0;
    /// It normalises each head, and a tensor-parallel worker has only some heads.
    bool is_per_head = false;
    /// These two are as in AddNorm. The weight starts at 1 less the offset.
    bool keeps_sum = false;
    double weight_offset = 0;
    /// It is an RMSNorm of all heads together, and tensor parallelism splits its weight like them.
    bool is_across_heads = false;
  };

  NormLayer(ModelGraph& graph, Block& block, const std::string& name, const Spec& spec);

  /// See AddNorm.
  AddNorm::Result operator()(const at::Tensor& residual, const at::Tensor& branch,
                             const DropoutMask& branch_dropout, const Pass& pass) const;

  /// Normalises each run of `width` channels in this worker's `heads` [batch, tokens, channels].
  at::Tensor per_head(const at::Tensor& heads, const Pass& pass) const;
  /// This norm of the queries and that of the keys as an argument of Attention, if they can be one.
  std::optional<HeadNorms> with_norm_of_keys(const NormLayer& keys) const;

 private:
  std::string name_;
  Spec spec_;
  Parameter* weight_ = nullptr;
  Parameter* bias_ = nullptr;
};

/// Normalises the queries and the keys, and then runs attention.
at::Tensor attend(Attention op, const NormLayer& query_norm, const NormLayer& key_norm,
                  const Pass& pass);

}  // namespace trainer::sdk
