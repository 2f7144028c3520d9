// Reads the array of integers `/data` in one of Model Zoo's files. Any thread may read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace trainer::data {

class Hdf5Array {
 public:
  /// Throws a Refusal for any other file, or if this build has no HDF5.
  explicit Hdf5Array(const std::filesystem::path& file);
  Hdf5Array(const Hdf5Array&) = delete;
  Hdf5Array& operator=(const Hdf5Array&) = delete;
  ~Hdf5Array();

  const std::string& name() const { return name_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  /// Whole entries along the first axis, from `first` on.
  void read(int64_t first, std::span<int64_t> values) const;

 private:
  std::string name_;
  std::vector<int64_t> shape_;
  uint64_t file_size_ = 0;
};

}  // namespace trainer::data
