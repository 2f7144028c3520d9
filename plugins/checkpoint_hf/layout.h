// Views of a model under the other side's names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

#include "decoder.h"
#include "model_folder.h"

namespace trainer::hf {

/// `theirs` holds the tensors of the model in `folder`. The facts tell its options and tokenizer.
std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs, const ModelFolder& folder);

struct TheirWeights {
  /// With muP's multipliers folded in.
  std::unique_ptr<CheckpointReader> view;
  /// The biases that the family has and our model lacks.
  std::vector<StoredArray> zeros;
};

/// What a weight of ours is multiplied by, so that a model without muP computes the same.
double folded_scale(const std::string& name, const Decoder& decoder);

/// That of our weights, if they share one that can be written; otherwise float32.
DType shared_dtype(const CheckpointReader& ours);

/// Throws a Refusal unless the weights are exactly those of `decoder`.
TheirWeights from_ours(CheckpointReader& ours, const Decoder& decoder, DType dtype);

}  // namespace trainer::hf
