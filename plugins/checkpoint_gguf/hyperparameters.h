// States a model's sizes and constants under the keys that llama.cpp reads.
#pragma once

#include "architecture.h"
#include "header.h"

namespace trainer::gguf {

void set_hyperparameters(const Model& model, Header& header);

}  // namespace trainer::gguf
