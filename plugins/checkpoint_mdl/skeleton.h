#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "contents.h"

namespace trainer::mdl {

/// Some bytes of a file, and the array that follows them.
struct Stretch {
  std::string metadata;
  /// Its index in the contents.
  std::optional<size_t> array;
};

/// An HDF5 file in format 0.5, but for the elements of its arrays. libhdf5 makes it in memory, as
/// it can neither write around the page cache nor survive a full disk. `path` is for messages.
std::vector<Stretch> skeleton_of(const Contents& contents, const std::filesystem::path& path);

}  // namespace trainer::mdl
