// A LoRA adapter as a file of its own, which llama.cpp applies to the base model with --lora.
#pragma once

#include <span>

#include "header.h"
#include "tensors.h"

namespace trainer::gguf {

/// Returns the two factors for each tensor of `base` that is adapted, and marks the header. Throws
/// a Refusal if the run has trained something that such a file cannot hold.
std::vector<Tensor> as_adapter(std::span<const Tensor> base, const Model& model,
                               CheckpointReader& source, Header& header);

}  // namespace trainer::gguf
