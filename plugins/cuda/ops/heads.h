// Takes the output of attention's fused projection apart, for the library's kernels.
#pragma once

#include <array>

#include "engine.h"

namespace trainer::cuda {

/// Queries, keys and values, each [B, heads, T, D].
using Triple = std::array<at::Tensor, 3>;

/// As `Attention::split_heads`, in the type of `qkv`, by one kernel in each direction.
Triple split_heads(const Engine& engine, const sdk::Attention& op);

}  // namespace trainer::cuda
