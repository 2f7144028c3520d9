// Writes arrays for `numpy.load`: a zip archive of .npy files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include <trainer/api/state.h>

namespace trainer {

struct NpzArray {
  std::string name;
  /// float32 or int64.
  DType dtype;
  Shape shape;
  std::span<const std::byte> elements;
};

/// The file gets its name once it is whole. Throws an Error if it cannot be written.
void write_npz(const std::filesystem::path& path, std::span<const NpzArray> arrays);

}  // namespace trainer
