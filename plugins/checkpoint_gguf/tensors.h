// The tensors of a GGUF file, each as a recipe that makes it from arrays of the checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ggml.h>

#include "architecture.h"

namespace trainer::gguf {

/// Takes the rows, or the columns, in groups of `group`, and picks these of each group.
struct Reordering {
  /// `columns` is the length of a row of `values`.
  std::vector<float> apply(std::span<const float> values, int64_t columns) const;

  int64_t group = 1;
  std::vector<int64_t> picks;
  bool is_of_columns = false;
  /// The rows that are picked of each group are then transposed.
  bool transposes = false;
};

/// Some whole rows of a tensor.
struct Piece {
  /// The elements of the array, or else these.
  const StoredArray* array = nullptr;
  std::vector<float> values;
  /// An element x becomes (x + offset) * scale, or exp(x) * scale.
  double offset = 0;
  double scale = 1;
  bool exponentiates = false;
  std::optional<Reordering> reordering;
};

struct Tensor {
  std::string name;
  /// In our order, with the length of a row last.
  Shape shape;
  std::vector<Piece> pieces;
  /// What its first piece is in our decoder; nothing for a constant.
  std::optional<sdk::DecoderPart> part;
  int64_t layer = 0;
  ggml_type type = GGML_TYPE_F32;
};

/// They point to the arrays of `source`. Throws a Refusal unless those are the model's.
std::vector<Tensor> tensors_of(const Model& model, const CheckpointReader& source);

}  // namespace trainer::gguf
