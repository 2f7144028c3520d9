// Estimates of what a layer computes and keeps, for the memory plan and the logged TFLOP/s.
#pragma once

#include <cstdint>

#include <trainer/api/tensor/model.h>

#include "decoder_config.h"

namespace trainer::models {

/// Sets the estimates of the layer's block. `parts` is the number of tensor-parallel workers.
void estimate_costs(Block& block, const DecoderConfig& config, int64_t layer,
                    int64_t sequence_length, int64_t parts);

}  // namespace trainer::models
