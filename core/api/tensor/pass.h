#pragma once

#include <functional>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace trainer {

class OpTable;

/// One micro-batch on the device. Tensors are [rows, tokens], with the meanings of `Row`.
/// Host-owned.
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
};

enum class Mode {
  train,
  evaluate,
  predict,  ///< The batch has only tokens and positions.
};

/// What a block's forward sees. Host-owned.
struct Pass {
  Mode mode = Mode::train;
  at::ScalarType dtype = at::kFloat;
  const OpTable* ops = nullptr;
  const Batch* batch = nullptr;
  /// In training, the fp32 scalar that the host will send back into the summed loss.
  at::Tensor loss_gradient;
  /// Takes a scalar sum over the micro-batch's targets; the host reports the mean per target.
  std::function<void(std::string_view name, const at::Tensor& sum)> add_metric;
};

}  // namespace trainer
