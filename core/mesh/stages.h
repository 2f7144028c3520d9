// Divides a model's blocks among the stages of a pipeline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace trainer {

/// Cuts blocks with these costs into `stages` runs, none empty, whose costs are as even as they can
/// be. Gives the first block of each stage, and then the number of blocks.
std::vector<size_t> cut_into_stages(std::span<const int64_t> costs, size_t stages);

}  // namespace trainer
