// Collects tensors on the host, and writes them to .npz files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

namespace trainer {

/// The first gigabyte goes to STEM.npz, and the rest to STEM_1.npz and so on. Tensors of one name
/// in one file are joined along their first axis.
class TensorDump {
 public:
  explicit TensorDump(std::filesystem::path stem) : stem_(std::move(stem)) {}

  /// Floats are stored as fp32, and all else as int64.
  void add(const std::string& name, const at::Tensor& tensor);
  /// A failure is only a warning.
  void flush();

 private:
  std::filesystem::path stem_;
  std::map<std::string, std::vector<at::Tensor>> pieces_;
  size_t bytes_ = 0;
  int files_ = 0;
};

}  // namespace trainer
