// The frequencies of rotary positions, and the ways to stretch them for longer rows.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/options.h>

namespace trainer::models {

void declare_rotary_options(Options& options);

/// In radians for each position, one for each pair of a head's channels.
std::vector<double> resolve_rotary_frequencies(Options& options, int64_t head_dim);

/// For a model that learns its positions.
void refuse_rotary_options(const Options& options);

}  // namespace trainer::models
