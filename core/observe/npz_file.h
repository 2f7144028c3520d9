#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include <trainer/api/state.h>
#include <trainer/sdk/io/file.h>

namespace trainer {

/// Arrays for `numpy.load`: a zip archive of .npy files. It gets its name once it is whole.
class NpzFile {
 public:
  /// Zip needs an extension beyond this.
  static constexpr uint64_t most_bytes = (uint64_t{1} << 32U) - 1;
  static constexpr size_t most_arrays = 65535;

  explicit NpzFile(std::filesystem::path path);
  NpzFile(const NpzFile&) = delete;
  NpzFile& operator=(const NpzFile&) = delete;
  ~NpzFile();

  /// `dtype` is float32 or int64. Throws an Error if the file would pass those limits.
  void add(const std::string& name, DType dtype, const Shape& shape,
           std::span<const std::byte> elements);
  void finish();

 private:
  std::filesystem::path path_;
  sdk::File file_;
  std::string directory_;
  size_t arrays_ = 0;
};

}  // namespace trainer
