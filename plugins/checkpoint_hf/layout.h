// Views of a Hugging Face model under our names, and of our model under Hugging Face's.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

#include "exported_model.h"
#include "model_folder.h"

namespace trainer::hf {

/// `theirs` holds the tensors of the model in `folder`. The facts tell its options and tokenizer.
std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs, const ModelFolder& folder);

struct TheirWeights {
  /// What `view` rearranges, if the family needs that.
  std::unique_ptr<CheckpointReader> plain_form;
  /// The weights, with the multipliers that the family lacks folded in.
  std::unique_ptr<CheckpointReader> view;
  /// The biases that the family has and our model lacks.
  std::vector<StoredArray> zeros;
};

/// The type that all our weights share, if it can be written; otherwise float32.
DType shared_dtype(const CheckpointReader& ours);

/// Throws a Refusal unless the weights are exactly those of the model's decoder.
TheirWeights from_ours(CheckpointReader& ours, const ExportedModel& model, DType dtype);

}  // namespace trainer::hf
