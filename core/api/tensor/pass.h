#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

namespace trainer {

class Group;
class OpTable;

/// How context parallelism has cut the rows of a micro-batch into spans of equal length. Each span
/// that a worker holds is a row of its Batch, and the spans of one row are neighbours.
struct RowCut {
  /// The workers that hold the other spans.
  Group* workers = nullptr;
  /// Where in the row each span belongs, counting in spans: those of rank 0, then of rank 1, ...
  std::vector<int64_t> order;
  /// int64, for each row of the Batch: the token at which it begins.
  at::Tensor first_tokens;
  /// As in Batch, for the whole rows.
  at::Tensor positions;
  at::Tensor segments;
  at::Tensor row_keys;
  at::Tensor segment_starts;
};

/// One micro-batch on the device. Tensors are [rows, tokens], with the meanings of `Row`.
struct Batch {
  at::Tensor tokens;
  at::Tensor targets;
  at::Tensor weights;
  at::Tensor positions;
  /// Undefined when no row holds more than one document.
  at::Tensor segments;
  /// int64 [rows]: a random key for each row, from the seed, the step and the row's number.
  at::Tensor row_keys;
  /// With `segments`, int32: where each run of equal ids begins, counting through all the rows, and
  /// then the number of tokens.
  at::Tensor segment_starts;
  /// The first of `row_keys`, on the host. Work that depends on it cannot be recorded.
  uint64_t key = 0;
  /// Null unless the rows are spans; `segments` is then undefined.
  std::shared_ptr<const RowCut> cut;
};

enum class Mode {
  train,
  evaluate,
  predict,  ///< The batch has only tokens and positions.
};

/// What attention keeps of the earlier tokens of the rows that a model continues.
struct KeyValueCache {
  /// How many tokens of each row come before those of the batch. At 0, the entries are stale.
  int64_t tokens = 0;
  /// The blocks' own: one for each attention in a pass, in their order.
  std::vector<at::Tensor> entries;
  /// The entry of the next attention. The host sets it to 0 before each pass.
  size_t next_entry = 0;
};

/// An activation that a block offers to the debugging tools, which also follow its gradient.
struct Shown {
  /// Unique in the model: "layers.0.mlp.up_proj".
  std::string name;
  /// Its first axis is the row.
  at::Tensor tensor;
  /// Of its last axis; 0 for all.
  int64_t columns = 0;
  int64_t first_column = 0;
  /// The tensor workers each have other elements of it.
  bool is_part = false;
};

/// What a block's forward sees.
struct Pass {
  Mode mode = Mode::train;
  at::ScalarType dtype = at::kFloat;
  const OpTable* ops = nullptr;
  const Batch* batch = nullptr;
  /// In training, the fp32 scalar that the host will send back into the summed loss.
  at::Tensor loss_gradient;
  /// Takes a scalar sum over the micro-batch's targets; the host reports the mean per target.
  std::function<void(std::string_view name, const at::Tensor& sum)> add_metric;
  /// The workers that hold the other parts of split weights. They get the same batch, and each
  /// returns the whole loss and adds the whole metrics.
  Group* tensor_workers = nullptr;
  /// Only to predict, and only for a model that has called `ModelGraph::allow_cache`.
  KeyValueCache* cache = nullptr;
  /// The host reads only the logits of each row's last token, so the others may be left out.
  bool wants_only_last_logits = false;
  /// Empty unless the pass is watched. The host itself shows each block's outputs.
  std::function<void(const Shown&)> show;
};

}  // namespace trainer
