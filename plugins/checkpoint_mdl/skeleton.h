// Lays out the HDF5 metadata of an .mdl file, around the places of its arrays.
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
  /// The array's index in the contents.
  std::optional<size_t> array;
};

/// An HDF5 file in format 0.5, without the elements of its arrays. libhdf5 builds it in memory,
/// since it can neither bypass the page cache nor survive a full disk. `path` is for messages.
std::vector<Stretch> skeleton_of(const Contents& contents, const std::filesystem::path& path);

}  // namespace trainer::mdl
