// What a block is given for a forward pass: the micro-batch, the ops and the mode.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/tensor/matmul_precision.h>

namespace trainer {

class Group;
class ModelHead;
class OpTable;

/// How context parallelism has cut the sequences of a micro-batch into spans of equal length. Each
/// span that a worker holds is a row of its Batch, and the spans of one sequence are adjacent.
struct RowCut {
  /// The workers that hold the other spans.
  Group* workers = nullptr;
  /// Each span's index within its sequence: first rank 0's spans, then rank 1's, and so on.
  std::vector<int64_t> order;
  /// int64, for each row of the Batch: the token at which it begins.
  at::Tensor first_tokens;
  /// As in Batch, for the whole sequences.
  at::Tensor positions;
  at::Tensor segments;
  at::Tensor row_keys;
  at::Tensor segment_starts;

  // A micro-batch without padding joins its sequences end to end, and each of this worker's tokens
  // is a row of its Batch. `positions` and `segments` above are then [1, all the tokens], which
  // `order` cuts into spans, and `row_keys` has the key of each token's sequence.

  /// int64 [all the tokens]: each one's index in its own sequence. Undefined unless joined.
  at::Tensor offsets;
  /// The length of the sequences before their padding was removed.
  int64_t sequence_length = 0;
  /// int64 [3, this worker's tokens], for the debugging tools: each one's sequence number, its id
  /// in `Row::segments`, and its index. The few that round the size up have the number -1.
  at::Tensor origins;

  // Where documents begin alike, the repeats of a token have no row of their own, and the Batch has
  // fewer rows than attention has tokens. These tables are undefined if no row is shared.

  /// int64 [all the tokens]: the row of each.
  at::Tensor row_of_token;
  /// int64 [all the tokens]: the first token of each row, and then the repeats.
  at::Tensor tokens_by_row;
  /// So many rows are shared, and they come first.
  int64_t shared_rows = 0;

  bool is_joined() const { return offsets.defined(); }
};

/// One micro-batch on the device. Tensors are [sequences, tokens], with the meanings of `Row`.
struct Batch {
  at::Tensor tokens;
  at::Tensor targets;
  at::Tensor weights;
  at::Tensor positions;
  /// Undefined when no sequence holds more than one document.
  at::Tensor segments;
  /// int64 [sequences]: a random key for each, from the seed, the step and the sequence's number.
  at::Tensor row_keys;
  /// With `segments`, int32: where each run of equal ids begins, counting through the whole batch,
  /// and then the number of tokens.
  at::Tensor segment_starts;
  /// The first of `row_keys`, on the host. Work that depends on it cannot be recorded.
  uint64_t key = 0;
  /// Null unless the rows are parts of sequences; `segments` is then undefined.
  std::shared_ptr<const RowCut> cut;
  /// int64, only if the sequences are joined: distinct rows, among which are all that have a
  /// target. Undefined if that would be all of them.
  at::Tensor target_rows;
  /// If set, it gives the loss in place of the cross-entropy. `LinearLayer::cross_entropy` asks it.
  std::function<at::Tensor(const ModelHead&)> objective;
  bool is_without_dropout = false;
};

enum class Mode {
  train,
  evaluate,
  predict,  ///< The batch has only tokens and positions.
};

/// The KV cache: the keys and values of the earlier tokens of the sequences being generated.
struct KeyValueCache {
  /// How many tokens of each sequence come before those of the batch. At 0, the entries are stale.
  int64_t tokens = 0;
  /// What the layers keep, in their order. The blocks create and fill them.
  std::vector<at::Tensor> entries;
  /// The host sets it to 0 before each forward pass.
  size_t next_entry = 0;
  /// Where the sequences differ in their earlier tokens, int64 [sequences] on the device: how many
  /// each has. `tokens` is then the most.
  at::Tensor lengths;

  /// The next entry, which is undefined on its first use. It may move the earlier ones.
  at::Tensor& take_entry() {
    entries.resize(std::max(entries.size(), next_entry + 1));
    return entries[next_entry++];
  }
};

/// An activation that a block offers to the debugging tools, which also follow its gradient.
struct Shown {
  /// Unique in the model: "layers.0.mlp.up_proj".
  std::string name;
  /// Its first axis is the batch.
  at::Tensor tensor;
  /// How many columns of its last axis to show, from `first_column` on; 0 for all.
  int64_t columns = 0;
  int64_t first_column = 0;
  /// Each tensor-parallel worker has a different part of it.
  bool is_part = false;
};

/// What a block's forward sees.
struct Pass {
  Mode mode = Mode::train;
  at::ScalarType dtype = at::kFloat;
  const OpTable* ops = nullptr;
  const Batch* batch = nullptr;
  /// In training, the fp32 gradient with which the host will start the summed loss's backward pass.
  at::Tensor loss_gradient;
  /// Takes a scalar sum over the micro-batch's targets; the host reports the mean per target. Of a
  /// vector of such sums, whose length must not change, it reports the largest mean.
  std::function<void(std::string_view name, const at::Tensor& sum)> add_metric;
  /// The workers that hold the other parts of split weights. They get the same batch, and each
  /// returns the whole loss and adds the whole metrics.
  Group* tensor_workers = nullptr;
  /// Only to predict, and only for a model that has called `ModelGraph::allow_cache`.
  KeyValueCache* cache = nullptr;
  /// The host reads only the logits of each sequence's last token, so the others may be left out.
  bool wants_only_last_logits = false;
  /// Empty unless a debugging tool is watching. The host itself shows each block's outputs.
  std::function<void(const Shown&)> show;
  /// The workers that hold the other experts. Each has its own batch.
  Group* expert_workers = nullptr;
  /// For the matmuls of linear layers, experts and the head. It is full outside training.
  MatmulPrecision matmul;
};

}  // namespace trainer
