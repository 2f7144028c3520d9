// Maintains Model Zoo's list of the checkpoints in a folder.
#pragma once

#include <filesystem>
#include <vector>

namespace trainer::mdl {

/// Updates the folder's `checkpoints_index.yaml` with these checkpoints, which come oldest first.
/// Model Zoo loads only what that file lists; we never rely on it.
void update_index(const std::filesystem::path& folder,
                  const std::vector<std::filesystem::path>& checkpoints, bool may_create);

}  // namespace trainer::mdl
