// Takes the output of attention's fused projection apart, for the library's kernels.
#pragma once

#include "engine.h"

namespace trainer::cuda {

/// As `Attention::split_heads`, in the type of `qkv`, by one kernel in each direction.
sdk::SplitHeads split_heads(const Engine& engine, const sdk::Attention& op);

}  // namespace trainer::cuda
