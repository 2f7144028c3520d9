// Commits a finished file or folder by a durable rename.
#pragma once

#include <cstddef>
#include <filesystem>

namespace trainer::sdk {

/// Syncs a file or a folder, renames it, and syncs the new name. Returns its size. It replaces
/// nothing, and if it throws, it has left nothing under the new name.
size_t publish(const std::filesystem::path& unfinished, const std::filesystem::path& committed);

}  // namespace trainer::sdk
