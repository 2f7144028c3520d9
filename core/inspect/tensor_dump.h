#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

namespace trainer {

/// Collects tensors on the host, and writes them to STEM.npz; beyond a gigabyte, to STEM_1.npz and
/// on. Those of one name in one file are joined along their first axis.
class TensorDump {
 public:
  explicit TensorDump(std::filesystem::path stem) : stem_(std::move(stem)) {}

  /// Reals become fp32, and all else int64.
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
