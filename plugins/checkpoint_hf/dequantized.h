// Reads the weights that models are published in with fewer than 16 bits: fp8 with a scale for each
// block, as DeepSeek-V3's, gpt-oss's MXFP4, and those of bitsandbytes.
#pragma once

#include <memory>

#include <trainer/api/checkpoint_reader.h>

#include "config_fields.h"
#include "families.h"

namespace trainer::hf {

/// Refuses a `quantization_config` that `dequantized` cannot read. `family` may be null.
void check_quantization(const ConfigFields& config, const Family* family, bool is_multimodal);

/// Whether bitsandbytes has put all the hidden layers into nf4.
bool is_all_in_nf4(const ConfigFields& config);

/// A view of `source`, which must outlive it, in which each quantized weight is in floats under its
/// usual name, and its scales are gone. `config` has passed the check and has a quantization.
std::unique_ptr<CheckpointReader> dequantized(CheckpointReader& source, const ConfigFields& config);

}  // namespace trainer::hf
