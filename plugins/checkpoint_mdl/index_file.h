#pragma once

#include <filesystem>
#include <vector>

namespace trainer::mdl {

/// Brings Model Zoo's `checkpoints_index.yaml` in a folder up to date with the checkpoints there,
/// which come oldest first. Model Zoo loads only what it lists; we never go by it.
void update_index(const std::filesystem::path& folder,
                  const std::vector<std::filesystem::path>& checkpoints, bool may_create);

}  // namespace trainer::mdl
