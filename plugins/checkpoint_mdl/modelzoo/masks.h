#pragma once

#include <memory>
#include <string_view>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::mdl::modelzoo {

/// Follows the name of a sparse weight, for the booleans that say which of its elements are kept.
constexpr std::string_view mask_suffix = "_mask";

/// Hides each mask, and zeroes what it prunes: Model Zoo may store anything there.
std::unique_ptr<CheckpointReader> with_masks_applied(std::unique_ptr<CheckpointReader> reader);

}  // namespace trainer::mdl::modelzoo
