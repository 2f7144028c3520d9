// Reads what bitsandbytes has quantized: nf4 and fp4, with double quantization too, and LLM.int8().
#pragma once

#include "decoded_view.h"

namespace trainer::hf {

/// The weights appear in `dtype`, which is fp32 or bf16.
void add_bitsandbytes_weights(DecodedView& view, CheckpointReader& source, DType dtype);

}  // namespace trainer::hf
