// Applies the sparsity masks of a Model Zoo checkpoint to its weights.
#pragma once

#include <memory>
#include <string_view>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::mdl::modelzoo {

/// Appended to the name of a sparse weight, it names the booleans that say which elements are kept.
constexpr std::string_view mask_suffix = "_mask";

/// Hides each mask, and zeroes what it prunes: Model Zoo may store anything there.
std::unique_ptr<CheckpointReader> with_masks_applied(std::unique_ptr<CheckpointReader> reader);

}  // namespace trainer::mdl::modelzoo
